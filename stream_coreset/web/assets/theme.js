// The colours of the theme and of clusters.

import { createElement } from "./dom.js";

const PALETTE = [
  "#3b7dd8", "#f08a24", "#2fa56f", "#e0475b", "#8e6bd8", "#17b0c4", "#d9ae13", "#e26fb5", "#9c6b4a", "#86b832",
  "#5459c4", "#c2571a", "#12797a", "#a8326e", "#b79be8", "#7fb5f0", "#8a8a1f", "#f59d8f", "#6fd1a8", "#a43fc4",
];
const OUTLIER_COLOR = "#8792a2";
const GOLDEN_ANGLE = 137.508;

export const OUTLIER_ID = -1;
export const getThemeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

const getColor = (index) => PALETTE[index] ?? `hsl(${((index * GOLDEN_ANGLE) % 360).toFixed(2)}, 60%, ${42 + 9 * (index % 3)}%)`;

/**
 * Return a map of `ids` to distinct colours. An id in `previousColors` keeps its colour.
 * Any other takes the palette's entry at its id or, if that is in use, the first free colour.
 */
export function assignColors(ids, previousColors = new Map()) {
  const colors = new Map(ids.filter((id) => previousColors.has(id)).map((id) => [id, previousColors.get(id)]));
  const usedColors = new Set(colors.values());
  let freeIndex = 0;
  for (const id of ids.filter((id) => !colors.has(id)).sort((first, second) => first - second)) {
    while (usedColors.has(getColor(freeIndex))) freeIndex += 1;
    const preferredColor = PALETTE[id % PALETTE.length];
    colors.set(id, usedColors.has(preferredColor) ? getColor(freeIndex) : preferredColor);
    usedColors.add(colors.get(id));
  }
  return colors.set(OUTLIER_ID, OUTLIER_COLOR);
}

export function createClusterLabel(id, colors, text = `${id}`) {
  const swatch = createElement("span", { className: "swatch" });
  swatch.style.background = colors.get(id);
  return createElement("span", { className: "cluster-label" }, swatch, text);
}
