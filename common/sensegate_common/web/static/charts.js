// Draws the data from charts.py as SVG, and shows its values to a pointer, a finger or the arrow keys.
// A point is [x, height from 0 to 1, its value as text, its verdict].
import { localTime, timeTicks } from "./times.js";

// In pixels.
const TOP = 8, BOTTOM = 22, RIGHT = 6, TICK_SPACING = 72, LABEL_SPACING = 8, HOVER_REACH = 12;
const MAX_POINTS_WITH_DOTS = 30;

const charts = new WeakMap();
const resizes = new ResizeObserver((entries) => entries.forEach(({ target }) => charts.get(target).draw()));

// Draws the charts that are new, or whose data has changed.
export function drawCharts() {
  for (const element of document.querySelectorAll("[data-chart]")) {
    if (!charts.has(element)) charts.set(element, new Chart(element));
    if (charts.get(element).source !== element.dataset.chart) charts.get(element).draw();
  }
}

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const nearest = (items, distance) => items.reduce((best, item) => (distance(item) < distance(best) ? item : best));

function countTicks(start, end, maxTicks) {
  const steps = [1, 10, 100, 1e3, 1e4, 1e5].flatMap((power) => [power, 2 * power, 5 * power]);
  const step = steps.find((size) => size * maxTicks >= end - start);
  const ticks = [];
  for (let x = Math.ceil(start / step) * step; x <= end; x += step) ticks.push([x, String(x)]);
  return ticks;
}

class Chart {
  chosen = null; // the x whose values are shown

  constructor(element) {
    this.element = element;
    this.svg = element.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "svg"));
    this.svg.setAttribute("aria-hidden", "true");
    this.tooltip = add(element, "div", { class: "tooltip", role: "status" });
    for (const name of ["pointerdown", "pointermove"]) element.addEventListener(name, (event) => this.point(event));
    // After a touch, the values stay until the chart loses the focus.
    element.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.show(null));
    element.addEventListener("blur", () => this.show(null));
    element.addEventListener("keydown", (event) => this.press(event));
    resizes.observe(element);
  }

  draw() {
    if (!this.element.isConnected) return resizes.unobserve(this.element);
    this.source = this.element.dataset.chart;
    this.data = JSON.parse(this.source);
    const { lines, range: [start, end] } = this.data;
    const { clientWidth: width, clientHeight: height } = this.element;
    this.svg.replaceChildren();
    this.bottom = height - BOTTOM;
    this.y = (share) => this.bottom - share * (this.bottom - TOP);
    const left = this.drawValueAxis(width);
    this.x = (x) => left + (end > start ? (x - start) / (end - start) : 0.5) * (width - RIGHT - left);
    this.drawXAxis(left, width);
    for (const line of [...lines].reverse()) this.drawLine(line);
    this.cursor = add(this.svg, "g", {});
    this.xs = [...new Set(lines.flatMap((line) => line.points.map(([x]) => x)))].sort((a, b) => a - b);
    this.show(this.xs.includes(this.chosen) ? this.chosen : null);
  }

  // Returns the plot's left edge, which leaves room for the widest label.
  drawValueAxis(width) {
    const labels = this.data.ticks.map(([share, label]) =>
      add(this.svg, "text", { class: "y", y: this.y(share) + 4, "text-anchor": "end" }, label),
    );
    const left = Math.max(...labels.map((label) => label.getComputedTextLength())) + LABEL_SPACING;
    for (const label of labels) label.setAttribute("x", left - LABEL_SPACING);
    for (const [share] of this.data.ticks) {
      add(this.svg, "line", { class: "grid", x1: left, x2: width - RIGHT, y1: this.y(share), y2: this.y(share) });
    }
    return left;
  }

  drawXAxis(left, width) {
    const maxTicks = Math.max((width - left) / TICK_SPACING, 2);
    let free = 0; // where the last label ends
    for (const [value, text] of (this.data.counted ? countTicks : timeTicks)(...this.data.range, maxTicks)) {
      const x = this.x(value);
      const label = add(this.svg, "text", { class: "x", y: this.bottom + 17 }, text);
      const length = label.getComputedTextLength();
      const from = Math.min(Math.max(x - length / 2, 0), width - length);
      add(this.svg, "line", { class: "grid", x1: x, x2: x, y1: TOP, y2: this.bottom + 4 });
      label.setAttribute("x", from);
      if (from < free) label.remove();
      else free = from + length + LABEL_SPACING;
    }
  }

  drawLine(line) {
    const at = ([x, share]) => `${this.x(x).toFixed(1)} ${this.y(share).toFixed(1)}`;
    const to = (point) => (this.data.stepped ? `H${this.x(point[0]).toFixed(1)}` : "") + `L${at(point)}`;
    line.points = line.runs.flat();
    if (line.style !== "untrusted") {
      const d = line.runs.map((run) => `M${at(run[0])}${run.slice(1).map(to).join("")}`).join("");
      add(this.svg, "path", { class: line.style, d });
    }
    const allDots = line.style === "untrusted" || (line.style === "value" && line.points.length <= MAX_POINTS_WITH_DOTS);
    const tooShortToSee = (run) => this.x(run.at(-1)[0]) - this.x(run[0][0]) < 2;
    const dots = allDots ? line.points : line.runs.filter(tooShortToSee).flat();
    if (dots.length) add(this.svg, "path", { class: `${line.style} dots`, d: dots.map((dot) => `M${at(dot)}h0`).join("") });
  }

  point(event) {
    const pixel = event.clientX - this.element.getBoundingClientRect().left;
    this.show(nearest(this.xs, (x) => Math.abs(this.x(x) - pixel)));
  }

  press(event) {
    const last = this.xs.length - 1, index = this.xs.indexOf(this.chosen);
    const next = { ArrowLeft: index < 0 ? last : Math.max(index - 1, 0), ArrowRight: Math.min(index + 1, last), Home: 0, End: last, Escape: -1 }[event.key];
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.show(this.xs[next] ?? null);
  }

  show(x) {
    this.chosen = x;
    this.cursor.replaceChildren();
    this.tooltip.replaceChildren();
    if (x === null) return;
    const { lines, counted } = this.data, pixel = this.x(x);
    add(this.cursor, "line", { class: "cursor", x1: pixel, x2: pixel, y1: TOP, y2: this.bottom });
    add(this.tooltip, "small", {}, counted ? `${counted} ${x}` : localTime(new Date(x * 1000), x % 60 ? "second" : "minute"));
    // A line and its untrusted dots have one name, and give one value.
    const names = new Set(lines.map((line) => line.name));
    for (const name of names) {
      const distance = ({ point }) => Math.abs(this.x(point[0]) - pixel);
      const candidates = lines.filter((line) => line.name === name).flatMap(({ style, points }) => points.map((point) => ({ style, point })));
      const found = nearest(candidates, distance);
      if (distance(found) > HOVER_REACH) continue;
      const [ownX, share, text, verdict] = found.point;
      add(this.cursor, "circle", { class: found.style, cx: this.x(ownX), cy: this.y(share), r: 3.5 });
      const row = add(this.tooltip, "div", { class: found.style }, names.size > 1 ? `${name}: ` : "");
      add(row, "b", {}, text);
      if (verdict) row.append(` ${verdict}`);
    }
    const size = this.tooltip.offsetWidth, fitsRight = pixel + HOVER_REACH + size <= this.element.clientWidth;
    this.tooltip.style.left = `${Math.max(fitsRight ? pixel + HOVER_REACH : pixel - HOVER_REACH - size, 0)}px`;
  }
}
