// Keeps a page's title, heading and content up to date, and says so when the server does not answer.
import { drawCharts } from "./charts.js";
import { patch } from "./patch.js";
import { localise, localTime } from "./times.js";

const TIMEOUT_MS = 10000;
const stale = document.getElementById("stale");
let timer, latestRequest;

async function fetchPage() {
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (reply.redirected) location.reload(); // the session has ended
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    return page.getElementById("live") ? page : null; // a proxy's error page has none
  } catch {
    return null;
  }
}

export async function refresh() {
  if (document.hidden) return; // a hidden page is refreshed when it is shown again
  clearTimeout(timer);
  const request = (latestRequest = fetchPage());
  const page = await request;
  if (request !== latestRequest) return;
  stale.hidden = Boolean(page);
  if (page) {
    localise(page);
    document.title = page.title;
    for (const id of ["heading", "live"]) patch(document.getElementById(id), page.getElementById(id));
    noteFresh();
  }
  schedule();
}

function noteFresh() {
  stale.querySelector("time").textContent = localTime(new Date(), "second");
  drawCharts();
}

function schedule() {
  const seconds = Number(document.getElementById("live").dataset.seconds);
  if (seconds) timer = setTimeout(refresh, seconds * 1000);
}

document.getElementById("time-zone").textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.addEventListener("visibilitychange", refresh);
localise(document);
noteFresh();
schedule();
