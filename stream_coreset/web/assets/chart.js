// An SVG chart frame: scales, ticks, a grid and axis titles. Styles are attributes, so a download keeps them.

import { formatTick } from "./format.js";
import { getThemeColor } from "./theme.js";

const FONT_FAMILY = "system-ui, sans-serif";
const FONT_SIZE = 11;
const TITLE_SPACE = 20;
const MARGIN = { top: 8, right: 10, bottom: 20 + TITLE_SPACE };
const TICK_SPACING = { x: 70, y: 60 };
const measuringContext = Object.assign(document.createElement("canvas").getContext("2d"), { font: `${FONT_SIZE}px ${FONT_FAMILY}` });

export const measureText = (text) => measuringContext.measureText(text).width;
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export function createSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, typeof value === "number" ? +value.toFixed(2) : value);
  element.append(...children);
  return element;
}

/** Create text that is centred on (x, y). Characters that XML forbids are replaced. */
export const createText = (text, x, y, attributes = {}) =>
  createSvg("text", { x, y, dy: "0.35em", "text-anchor": "middle", ...attributes }, text.replace(/[\p{Cc}\p{Cs}\uFFFE\uFFFF]/gu, "\uFFFD"));

export function createScale([low, high], [start, end]) {
  const factor = (end - start) / (high - low);
  return { range: [low, high], toPixel: (value) => start + (value - low) * factor, toValue: (pixel) => low + (pixel - start) / factor };
}

/** Return ticks at multiples of 1, 2 or 5 times a power of ten, about `count` of them. */
function computeTicks([low, high], count, minStep = 0) {
  const roughStep = Math.max(minStep, (high - low) / Math.max(2, count));
  const power = 10 ** Math.floor(Math.log10(roughStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 1.4 >= roughStep);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1 || 0;
  const magnitude = Math.max(Math.abs(low), Math.abs(high));
  return Array.from({ length }, (_, index) => (first + index) * step).map((value) => ({ value, label: formatTick(value, step, magnitude) }));
}

/** Widen one range, so that a unit of y is `aspectRatio` times as long as a unit of x. */
function applyAspectRatio([xRange, yRange], width, height, aspectRatio) {
  if (!aspectRatio) return [xRange, yRange];
  const unitsPerPixel = Math.max((xRange[1] - xRange[0]) / width, (aspectRatio * (yRange[1] - yRange[0])) / height);
  const resizeRange = ([low, high], length) => [(low + high - length) / 2, (low + high + length) / 2];
  return [resizeRange(xRange, unitsPerPixel * width), resizeRange(yRange, (unitsPerPixel * height) / aspectRatio)];
}

/** Shorten `text` in its middle, since long names often share a prefix. */
function shortenText(text, maxWidth) {
  const characters = [...text];
  const halfCount = Math.floor((characters.length * maxWidth) / measureText(text) / 2) - 1;
  return measureText(text) <= maxWidth ? text : `${characters.slice(0, halfCount).join("")}…${characters.slice(-halfCount).join("")}`;
}

/**
 * Replace the content of `target` with an empty chart, and return its `svg`, its plot `area` and its `x` and `y` scales.
 * An axis has a `range` and a `title`, and optionally its own `ticks` or a `minStep` between them.
 */
export function drawChart(target, xAxis, yAxis, aspectRatio = null) {
  const { clientWidth: width, clientHeight: height } = target;
  const [top, right, bottom] = [MARGIN.top, width - MARGIN.right, height - MARGIN.bottom];
  const computeRanges = (left) => applyAspectRatio([xAxis.range, yAxis.range], right - left, bottom - top, aspectRatio);
  const listYTicks = (range) => yAxis.ticks ?? computeTicks(range, (bottom - top) / TICK_SPACING.y);
  // The left margin depends on the tick labels, which depend slightly on the margin.
  const left = TITLE_SPACE + 10 + Math.max(12, ...listYTicks(computeRanges(50)[1]).map(({ label }) => measureText(label)));
  const [xRange, yRange] = computeRanges(left);
  const [x, y] = [createScale(xRange, [left, right]), createScale(yRange, [bottom, top])];
  const listXTicks = (spacing) => computeTicks(xRange, (right - left) / spacing, xAxis.minStep);
  // Long labels need more than the usual spacing.
  const xTicks = listXTicks(Math.max(TICK_SPACING.x, ...listXTicks(TICK_SPACING.x).map(({ label }) => 1.6 * measureText(label))));
  const yTicks = listYTicks(yRange);
  const gridLines = [
    ...xTicks.map(({ value }) => `M${x.toPixel(value).toFixed(1)},${top}V${bottom}`),
    ...yTicks.map(({ value }) => `M${left},${y.toPixel(value).toFixed(1)}H${right}`),
  ];
  const isLabelVisible = ({ value, label }) => x.toPixel(value) + measureText(label) / 2 < width;
  const svg = createSvg("svg", { width, height, "font-family": FONT_FAMILY, "font-size": FONT_SIZE, fill: getThemeColor("muted") },
    createSvg("rect", { width, height, fill: getThemeColor("card") }),
    createSvg("path", { d: gridLines.join(""), stroke: getThemeColor("border") }),
    ...xTicks.filter(isLabelVisible).map(({ value, label }) => createText(label, x.toPixel(value), bottom + 11, { class: "x-tick" })),
    ...yTicks.map(({ value, label }) => createText(label, left - 5, y.toPixel(value), { class: "y-tick", "text-anchor": "end" })),
    createText(shortenText(xAxis.title, right - left), (left + right) / 2, height - 9, { class: "x-title" }),
    createText(shortenText(yAxis.title, bottom - top), -(top + bottom) / 2, 9, { class: "y-title", transform: "rotate(-90)" }));
  target.replaceChildren(svg);
  return { svg, x, y, area: { left, top, right, bottom } };
}

/** Return the position of a pointer event in the pixels of the chart in `target`. */
export function getPointerPosition(event, target) {
  const { left, top } = target.getBoundingClientRect();
  return { left: event.clientX - left, top: event.clientY - top };
}
