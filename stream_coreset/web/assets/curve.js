// The cost at each k, with its 95% interval. A click or an arrow key selects k.

import { clamp, createSvg, drawChart, getPointerPosition } from "./chart.js";
import { $ } from "./dom.js";
import { formatCompact, formatCost, formatNumber, joinPhrases } from "./format.js";
import { getThemeColor } from "./theme.js";
import { MAX_K, navigate } from "./view.js";

const ARROW_STEPS = { ArrowRight: 1, ArrowLeft: -1 };
const plotElement = $("#curve");
let xScale = null;

export function bindCurve(state) {
  const findNearestIndex = (event) => {
    const k = xScale.toValue(getPointerPosition(event, plotElement).left);
    const distances = state.curve.curve.ks.map((other) => Math.abs(other - k));
    return distances.indexOf(Math.min(...distances));
  };
  // With a range of k, the default view is the printed solution at the suggested k.
  const selectK = (k) => navigate({ k: state.defaults.k?.to && k === state.curve?.curve?.suggested ? undefined : k });
  plotElement.addEventListener("pointermove", (event) => state.curve?.curve && showCost(state.curve.curve, findNearestIndex(event)));
  plotElement.addEventListener("click", (event) => state.curve?.curve && selectK(state.curve.curve.ks[findNearestIndex(event)]));
  plotElement.addEventListener("keydown", (event) => {
    const k = Number(state.view.k ?? state.clusters.solution.ids.length) + ARROW_STEPS[event.key];
    if (event.altKey || !(k >= 1 && k <= MAX_K)) return;
    event.preventDefault();
    selectK(k);
  });
}

function showCost({ ks, costs, lows, highs }, index) {
  $("#curve-details").textContent = index < 0 ? "" : `k = ${ks[index]}: ${formatCost(costs[index], lows[index], highs[index])}`;
}

export function renderCurve({ curve: response, clusters }) {
  if (!response?.curve) {
    plotElement.replaceChildren();
    $("#curve-details").textContent = "";
    $("#suggested").textContent = response?.error ?? "solving…";
    return;
  }
  const { ks, costs, lows, highs, suggested, clear: isClear } = response.curve;
  const isLogarithmic = costs.every((cost) => cost > 0);
  const [transform, invert] = isLogarithmic ? [Math.log, Math.exp] : [Number, Number];
  const [low, high] = [Math.min(...costs), Math.max(...costs)].map(transform);
  const padding = (high - low || 1) / 12;
  const formatLabel = (cost) => (cost >= 1000 && cost < 1e15 ? formatCompact : formatNumber)(cost);
  const ticks = [...new Set([low, (low + high) / 2, high])].map((value) => ({ value, label: formatLabel(invert(value)) }));
  const { svg, x, y, area } = drawChart(
    plotElement,
    { range: [ks[0] - 0.5, ks.at(-1) + 0.5], title: "k", minStep: 1 },
    { range: [low - padding, high + padding], title: isLogarithmic ? "cost (log scale)" : "cost", ticks },
  );
  xScale = x;
  const listPoints = (values) => ks.map((k, index) => [x.toPixel(k), clamp(y.toPixel(transform(values[index] ?? Infinity)), area.top, area.bottom)]);
  const color = getThemeColor("accent");
  const currentK = clusters.solution.ids.length;
  svg.append(
    createSvg("polygon", { points: [...listPoints(lows), ...listPoints(highs).reverse()].join(" "), fill: color, opacity: 0.2 }),
    ks[0] <= currentK && currentK <= ks.at(-1)
      ? createSvg("path", { d: `M${x.toPixel(currentK)},${area.top}V${area.bottom}`, stroke: getThemeColor("muted"), "stroke-dasharray": 3 })
      : "",
    createSvg("polyline", { points: listPoints(costs).join(" "), fill: "none", stroke: color, "stroke-width": 2 }),
    ...listPoints(costs).map(([cx, cy], index) => createSvg("circle", { cx, cy, r: isClear && ks[index] === suggested ? 6 : 3, fill: color })),
  );
  showCost(response.curve, ks.indexOf(currentK));
  $("#suggested").textContent = joinPhrases(
    isClear ? `suggested: ${suggested}` : "no k stands out",
    response.time_limited && "time limit reached, so costs may be too high",
  );
}
