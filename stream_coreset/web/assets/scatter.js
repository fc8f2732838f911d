// The scatter plot: sampled rows, centres, alerts and changes.

import { clamp, createSvg, createText, drawChart, measureText } from "./chart.js";
import { $ } from "./dom.js";
import { formatCount, formatPercent, formatTimeRange, joinPhrases } from "./format.js";
import { OUTLIER_ID, getThemeColor } from "./theme.js";
import { parseZoom } from "./view.js";

const CENTER_RADIUS = 10;
const LABEL_HEIGHT = 18;
const LABEL_OFFSETS = Array.from({ length: 17 }, (_, index) => (-1) ** index * Math.ceil(index / 2) * (LABEL_HEIGHT + 4));
// Without labels for the others, the plot stays readable. The tables list them all.
const MAX_LABELS_PER_KIND = 4;

/** The chart as last drawn, and its `points` and `centers`. Each has a pixel position, `left` and `top`. */
export let plot = null;

const hasPosition = ({ x, y }) => x !== null && y !== null;
const listRows = ({ ids, x, y, weights, clusters }) =>
  ids.map((id, index) => ({ id, x: x[index], y: y[index], weight: weights[index], cluster: clusters[index] }));

export function renderScatter({ clusters: { picture, solution, colors, marks }, view }) {
  // With one column there is no second axis, so y is the row's weight.
  const isUnivariate = picture.axis_labels[0] === picture.axis_labels[1];
  const allRows = listRows(picture.dots).sort((first, second) => second.weight - first.weight);
  const maxWeight = allRows[0].weight;
  const [xRange, yRange] = view.frame ? computeFullRanges(allRows.filter(hasPosition), picture.ranges) : picture.ranges;
  const ranges = parseZoom(view.zoom) ?? [xRange, isUnivariate ? [-maxWeight / 10, maxWeight * 1.1] : yRange];
  const titles = [picture.axis_labels[0], isUnivariate ? "weight" : picture.axis_labels[1]];
  const chart = drawChart($("#scatter"), ...ranges.map((range, index) => ({ range, title: titles[index] })), picture.aspect_ratio);

  /** Add pixel positions. A point beyond the axes is dropped, or with an `edgeInset` is moved to the edge. */
  const positionPoints = (points, edgeInset = null) => points.filter(hasPosition).flatMap((point) => {
    const { area } = chart;
    const [left, top] = [chart.x.toPixel(point.x), chart.y.toPixel(isUnivariate ? (point.id === undefined ? 0 : point.weight) : point.y)];
    if (area.left <= left && left <= area.right && area.top <= top && top <= area.bottom) return { ...point, left, top };
    if (edgeInset === null || view.zoom) return [];
    return { ...point, left: clamp(left, area.left + edgeInset, area.right - edgeInset), top: clamp(top, area.top + edgeInset, area.bottom - edgeInset) };
  });
  const selectedId = `${picture.page_cluster}` === view.cluster ? picture.page_cluster : null;
  const getOpacity = (cluster) => (selectedId === null || cluster === selectedId ? 0.65 : 0.12);
  const inliers = positionPoints(allRows.filter(({ cluster }) => cluster !== OUTLIER_ID));
  const outliers = positionPoints(allRows.filter(({ cluster }) => cluster === OUTLIER_ID), 4);
  const listedRows = selectedId === null ? [] : positionPoints(listRows(picture.page), selectedId === OUTLIER_ID ? 4 : null);
  const centers = positionPoints(picture.centers.map(([x, y], index) => ({ x, y, cluster: solution.ids[index], weight: solution.weights[index] })), CENTER_RADIUS);
  const positionedMarks = positionPoints(marks, 6);
  const textColor = getThemeColor("text");
  chart.svg.append(
    createSvg("g", { class: "dots" }, ...createDots(inliers, colors, getOpacity)),
    createSvg("g", { class: "outliers", stroke: textColor, opacity: getOpacity(OUTLIER_ID) },
      ...outliers.map(({ left, top }) => createSvg("path", { d: `M${left - 3},${top - 3}l6,6m0,-6l-6,6` }))),
    createSvg("g", { fill: "none", stroke: textColor }, ...listedRows.map(({ left, top }) => createSvg("circle", { cx: left, cy: top, r: 5.5 }))),
    createSvg("g", { class: "marks" }, ...createMarks(positionedMarks, centers, chart.area)),
    createSvg("g", { class: "centers" }, ...createCenters(centers, colors)),
  );
  plot = { ...chart, centers, points: [...positionedMarks, ...centers, ...outliers, ...inliers] };

  const unpositionedCount = allRows.length - allRows.filter(hasPosition).length;
  const distantCount = allRows.length - unpositionedCount - positionPoints(allRows).length;
  $("#caption").textContent = joinPhrases(
    `${formatCount(allRows.length, "sampled row")} for ${formatCount(solution.count, "point")}${solution.where.length ? " before the filter" : ""}`,
    formatTimeRange(solution),
    picture.plane && `the plot shows ${formatPercent(picture.explained)} of the variance`,
    distantCount && `${formatCount(distantCount, "row")} beyond the axes`,
    unpositionedCount && `${formatCount(unpositionedCount, "row")} with a missing value not drawn`,
    outliers.length && "× outlier (at the edge if distant)",
  );
  $("#frame").hidden = Boolean(view.zoom) || (!distantCount && !view.frame);
  $("#frame").textContent = view.frame ? "Hide distant rows" : "Show distant rows";
  $("#frame").dataset.value = view.frame ? "" : "all";
  $("#reset-zoom").hidden = !view.zoom;
}

function computeFullRanges(rows, defaultRanges) {
  return ["x", "y"].map((axis, index) => {
    const values = [...rows.map((row) => row[axis]), ...defaultRanges[index]];
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return [low - (high - low) / 32, high + (high - low) / 32];
  });
}

/** Create a circle for each row, with an area proportional to its weight. `rows` are heaviest first. */
function createDots(rows, colors, getOpacity) {
  const referenceWeight = rows[Math.floor(rows.length / 20)]?.weight;
  const referenceRadius = rows.length > 1000 && referenceWeight === rows.at(-1).weight ? 3 : 4.5;
  return rows.map(({ left, top, weight, cluster }) => createSvg("circle", {
    cx: left,
    cy: top,
    r: clamp(referenceRadius * Math.sqrt(weight / referenceWeight), 1.5, 9),
    fill: colors.get(cluster),
    "fill-opacity": getOpacity(cluster),
  }));
}

/** Create a ring for each centre. A centre that would cover a heavier one gets a small ring without an id. */
function createCenters(centers, colors) {
  const [cardColor, textColor] = ["card", "text"].map(getThemeColor);
  const labelled = [];
  return centers.toSorted((first, second) => second.weight - first.weight).map((center) => {
    const { left, top, cluster } = center;
    const hasLabel = labelled.every((other) => Math.hypot(other.left - left, other.top - top) > 1.5 * CENTER_RADIUS);
    if (hasLabel) labelled.push(center);
    return createSvg("g", {},
      createSvg("circle", { cx: left, cy: top, r: hasLabel ? CENTER_RADIUS : 3.5, fill: cardColor, stroke: colors.get(cluster), "stroke-width": 2 }),
      hasLabel ? createText(`${cluster}`, left, top, { fill: textColor, "font-size": 10, "font-weight": 600 }) : "");
  }).reverse();
}

/** Create a diamond for each mark and, at the nearer side of the plot, a label that covers no other label, centre or mark. */
function createMarks(marks, centers, area) {
  const occupiedBoxes = [...centers, ...marks].map(({ left, top }) => ({ left, top, width: 2 * CENTER_RADIUS }));
  const isFree = ({ left, top, width }) =>
    area.top + LABEL_HEIGHT / 2 < top && top < area.bottom - LABEL_HEIGHT / 2
    && occupiedBoxes.every((box) => Math.abs(box.top - top) > LABEL_HEIGHT + 2 || Math.abs(box.left - left) > (box.width + width) / 2);
  return marks.map(({ left, top, kind, rank, label }) => {
    const [stroke, fill] = (kind === "alert" ? ["warning", "warning-background"] : ["text", "card"]).map(getThemeColor);
    const diamond = createSvg("path", { d: `M${left - 13},${top}l13,-13l13,13l-13,13z`, fill: "none", stroke, "stroke-width": 1.5 });
    const width = measureText(label) + 10;
    const labelLeft = left < (area.left + area.right) / 2 ? area.left + width / 2 : area.right - width / 2;
    const box = rank < MAX_LABELS_PER_KIND && LABEL_OFFSETS.map((offset) => ({ left: labelLeft, top: top + offset, width })).find(isFree);
    if (!box) return diamond;
    occupiedBoxes.push(box);
    return createSvg("g", {},
      createSvg("path", { d: `M${left + 13 * Math.sign(box.left - left)},${top}L${box.left},${box.top}`, stroke }),
      diamond,
      createSvg("rect", { x: box.left - width / 2, y: box.top - LABEL_HEIGHT / 2, width, height: LABEL_HEIGHT, rx: 4, fill, stroke }),
      createText(label, box.left, box.top, { fill: stroke }));
  }).reverse();
}
