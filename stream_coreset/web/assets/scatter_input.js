// Mouse, touch and keyboard input on the scatter plot.

import { clamp, createSvg, getPointerPosition } from "./chart.js";
import { $ } from "./dom.js";
import { formatNumber, formatValue, joinPhrases } from "./format.js";
import { plot } from "./scatter.js";
import { OUTLIER_ID, getThemeColor } from "./theme.js";
import { navigate, parseZoom } from "./view.js";

const ARROW_STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
const ZOOM_FACTORS = { "+": 0.5, "-": 2 };
const MAX_POINT_DISTANCE = 24;
const MIN_DRAG_DISTANCE = 8;

const plotElement = $("#scatter");
const highlight = createSvg("circle", { class: "overlay", r: 12, fill: "none", "stroke-width": 2 });
const dragBox = createSvg("path", { class: "overlay", "fill-opacity": 0.15 });

export function bindScatter(state) {
  bindPointer(state);
  bindKeyboard(state);
  $("#zoom-in").addEventListener("click", () => scaleZoom(ZOOM_FACTORS["+"], state));
  $("#zoom-out").addEventListener("click", () => scaleZoom(ZOOM_FACTORS["-"], state));
}

function bindPointer(state) {
  let dragStart = null;
  let isClickSuppressed = false;
  const getPosition = (event) => getPointerPosition(event, plotElement);
  plotElement.addEventListener("pointerdown", (event) => {
    isClickSuppressed = false;
    // A finger scrolls the page instead.
    if (event.pointerType === "touch" || event.button !== 0) return;
    dragStart = getPosition(event);
    plotElement.setPointerCapture(event.pointerId);
  });
  plotElement.addEventListener("pointermove", (event) => {
    const position = getPosition(event);
    if (!dragStart) return showPoint(findNearestPoint(position), state);
    dragBox.setAttribute("d", `M${dragStart.left},${dragStart.top}H${position.left}V${position.top}H${dragStart.left}z`);
    dragBox.setAttribute("fill", getThemeColor("accent"));
    plot.svg.append(dragBox);
  });
  plotElement.addEventListener("pointerup", (event) => {
    const [start, end] = [dragStart, getPosition(event)];
    if (!start || Math.min(Math.abs(end.left - start.left), Math.abs(end.top - start.top)) < MIN_DRAG_DISTANCE) return;
    isClickSuppressed = true;
    const getRange = (scale, side) => [start[side], end[side]].map(scale.toValue).sort((first, second) => first - second);
    setZoom([getRange(plot.x, "left"), getRange(plot.y, "top")]);
  });
  plotElement.addEventListener("lostpointercapture", () => {
    dragStart = null;
    dragBox.remove();
  });
  plotElement.addEventListener("pointerleave", () => highlight.remove());
  plotElement.addEventListener("click", (event) => {
    if (isClickSuppressed) return;
    const point = findNearestPoint(getPosition(event));
    showPoint(point, state);
    navigate({ cluster: point?.cluster ?? undefined });
  });
  plotElement.addEventListener("dblclick", () => navigate({ zoom: undefined }));
}

function bindKeyboard(state) {
  let centerIndex = -1;
  plotElement.addEventListener("keydown", (event) => {
    const { centers } = plot;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Enter" && centers[centerIndex]) navigate({ cluster: centers[centerIndex].cluster });
    if (event.key === "Escape") navigate({ cluster: undefined, zoom: undefined });
    if (event.key in ZOOM_FACTORS) scaleZoom(ZOOM_FACTORS[event.key], state);
    if (!(event.key in ARROW_STEPS) || !centers.length) return;
    event.preventDefault();
    centerIndex = (centerIndex + ARROW_STEPS[event.key] + centers.length) % centers.length;
    showPoint(centers[centerIndex], state);
  });
}

function setZoom(ranges) {
  // Digits beyond a thousandth of the range would only lengthen the address.
  const roundRange = (range) => {
    const digits = Math.ceil(Math.log10(Math.max(...range.map(Math.abs)) / (range[1] - range[0]))) + 4;
    return range.map((value) => Number(value.toPrecision(clamp(digits || 1, 1, 17))));
  };
  const zoom = ranges.flatMap(roundRange).join("_");
  if (parseZoom(zoom)) navigate({ zoom });
}

/** Multiply both ranges by `factor`, around the selected cluster's centre or else the middle. */
function scaleZoom(factor, { view }) {
  const { area, centers } = plot;
  const middle = { left: (area.left + area.right) / 2, top: (area.top + area.bottom) / 2 };
  const { left, top } = centers.find(({ cluster }) => `${cluster}` === view.cluster) ?? middle;
  const scaleRange = ({ range: [low, high], toValue }, pixel) => [-1, 1].map((sign) => toValue(pixel) + (sign * factor * (high - low)) / 2);
  setZoom([scaleRange(plot.x, left), scaleRange(plot.y, top)]);
}

function findNearestPoint({ left, top }) {
  let [nearest, minDistance] = [null, MAX_POINT_DISTANCE];
  for (const point of plot.points) {
    // A centre or a mark is drawn larger, and over the rows.
    const distance = Math.hypot(point.left - left, point.top - top) - (point.id === undefined ? 5 : 0);
    if (distance < minDistance) [nearest, minDistance] = [point, distance];
  }
  return nearest;
}

function showPoint(point, { clusters: { picture } }) {
  if (!point) return highlight.remove();
  const { id, label, cluster, weight, x, y, left, top } = point;
  const { axis_labels: labels, plane } = picture;
  for (const [name, value] of Object.entries({ cx: left, cy: top, stroke: getThemeColor("accent") })) highlight.setAttribute(name, value);
  plot.svg.append(highlight);
  const owner = cluster === OUTLIER_ID ? "an outlier" : `cluster ${cluster}`;
  $("#point-details").textContent = joinPhrases(
    label ?? `${id === undefined ? "Centre of" : `Row ${id},`} ${owner} · weight ${formatNumber(weight)}`,
    !plane && `${labels[0]} ${formatValue(x)}`,
    !plane && labels[0] !== labels[1] && `${labels[1]} ${formatValue(y)}`,
  );
}
