// Writes times in the viewer's time zone, and chooses the ticks of a time axis.

const pad = (number) => String(number).padStart(2, "0");
const clock = (date) => `${pad(date.getHours())}:${pad(date.getMinutes())}`;
const month = (date) => date.toLocaleString("en", { month: "short" });

// Such as "2026-01-31 09:00", with the seconds if `to` is "second".
export function localTime(date, to) {
  const day = `${date.getFullYear()}-${pad(date.getMonth() + 1)}-${pad(date.getDate())}`;
  return `${day} ${clock(date)}${to === "second" ? `:${pad(date.getSeconds())}` : ""}`;
}

// Rewrites the times of a page, which the server writes in UTC.
export function localise(page) {
  for (const time of page.querySelectorAll("time[data-to]")) {
    time.title = time.textContent;
    time.textContent = localTime(new Date(time.dateTime), time.dataset.to);
  }
}

// For each unit: its length in seconds, its place among Date's arguments, and its round multiples.
const UNITS = [
  [1, 5, [1, 5, 15, 30]],
  [60, 4, [1, 2, 5, 10, 15, 30]],
  [3600, 3, [1, 2, 3, 6, 12]],
  [86400, 2, [1, 2, 4, 7, 14]],
  [2629800, 1, [1, 2, 3, 6]],
  [31557600, 0, [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 5000, 10000]],
];
const STEPS = UNITS.flatMap(([seconds, place, counts]) =>
  counts.map((count) => ({ seconds: seconds * count, place, count })),
);

// About `maxTicks` round local times from `start` to `end`, each as [Unix seconds, label].
export function timeTicks(start, end, maxTicks) {
  const fitting = STEPS.findIndex((step) => step.seconds * maxTicks >= end - start);
  // One tick gives no scale, so shorter steps are tried until there are two.
  for (const step of STEPS.slice(0, fitting + 1 || STEPS.length).reverse()) {
    const ticks = ticksAt(step, start, end);
    if (ticks.length > 1) return ticks;
  }
  return [[start, localTime(new Date(start * 1000))]];
}

function ticksAt({ place, count }, start, end) {
  const from = new Date(start * 1000);
  const parts = [from.getFullYear(), from.getMonth(), from.getDate(), from.getHours(), from.getMinutes(), from.getSeconds()];
  parts.fill(0, place + 1);
  if (place < 2) parts[2] = 1;
  if (place !== 2) parts[place] -= parts[place] % count;
  const ticks = [];
  for (let date = new Date(...parts); date <= end * 1000; parts[place] += count, date = new Date(...parts)) {
    // When the clocks go forward, two local times are the same instant.
    if (date >= from && date / 1000 !== ticks.at(-1)?.[0]) ticks.push([date / 1000, tickLabel(date, place)]);
  }
  return ticks;
}

function tickLabel(date, place) {
  if (place === 0) return String(date.getFullYear());
  if (place === 1) return `${month(date)} ${date.getFullYear()}`;
  if (place === 5) return `${clock(date)}:${pad(date.getSeconds())}`;
  return place === 2 || clock(date) === "00:00" ? `${date.getDate()} ${month(date)}` : clock(date);
}
