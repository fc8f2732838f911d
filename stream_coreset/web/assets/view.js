// The view: every user choice, encoded in the URL fragment. Results depend only on it and on the data.

import { ApiError } from "./api.js";
import { parseDuration } from "./format.js";
import { listNumericColumns } from "./schema.js";

export const MAX_K = 4096;
const PARAMETERS = ["k", "group", "range", "since", "until", "compare", "where", "feature", "view", "x", "y", "frame", "zoom", "cluster", "rows", "anomalies", "ids", "version"];
// A change to one of these changes the clusters, so the dependent parameters are reset.
const SOLVE_PARAMETERS = ["k", "group", "range", "since", "until", "where", "feature"];
const DEPENDENT_PARAMETERS = ["zoom", "cluster", "rows", "anomalies", "ids", "version"];
const AXIS_PARAMETERS = ["view", "x", "y", "frame"];

const readParameters = () => new URLSearchParams(location.hash.slice(1));

/** Return the view in the URL. Values are strings or undefined, except that `feature` is an array. */
export function readView() {
  const parameters = readParameters();
  return { ...Object.fromEntries(parameters), feature: parameters.getAll("feature") };
}

function encodeChanges(changes) {
  const parameters = readParameters();
  const changesAny = (names) => names.some((name) => name in changes);
  const resets = [
    ...(changesAny(SOLVE_PARAMETERS) ? DEPENDENT_PARAMETERS : []),
    ...(changesAny(AXIS_PARAMETERS) ? ["zoom"] : []),
    ...(changesAny(["cluster"]) ? ["rows"] : []),
  ];
  for (const name of [...resets, ...Object.keys(changes)]) parameters.delete(name);
  for (const [name, values] of Object.entries(changes)) {
    for (const value of [values ?? []].flat()) parameters.append(name, value);
  }
  return `#${parameters}`;
}

/** Apply `changes` as a new history entry. An undefined value removes its parameter. */
export function navigate(changes) {
  const hash = encodeChanges(changes);
  if (hash === (location.hash || "#")) return;
  // Assigning an empty fragment to `location.hash` would scroll to the top.
  history.pushState(null, "", hash);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** Apply `changes` to the current history entry, without a reload of the results. */
export function amendView(changes) {
  const hash = encodeChanges(changes);
  if (hash !== (location.hash || "#")) history.replaceState(null, "", hash);
}

/** Return a key that is equal for views with the same clusters. */
export const getSolveKey = (view) => JSON.stringify(SOLVE_PARAMETERS.map((name) => view[name]));

/** Return whether `view` leaves the rows, features and k at their defaults. */
export const isDefaultSolve = (view) => getSolveKey(view) === getSolveKey({ feature: [] });

/** Return whether `view` shows the label workers' model. Choosing k or features replaces it with a solve. */
export const usesSharedModel = (view, status) => Boolean(status.model_version) && !view.k && !view.feature.length;

/** Parse the `zoom` parameter into an x range and a y range. Returns null if it is absent or invalid. */
export function parseZoom(text = "") {
  const values = text.split("_").map(Number);
  const ranges = [values.slice(0, 2), values.slice(2)];
  const isValid = ([low, high]) => Number.isFinite(high - low) && high - low > 1e-12 * Math.abs(high) + 1e-300;
  return values.length === 4 && ranges.every(isValid) ? ranges : null;
}

/** Throw an `ApiError` that names the first parameter of `view` that is invalid for this stream. */
export function validateView(view, status) {
  const check = (name, isValid, expectation) => {
    if (view[name] === undefined || isValid(view[name])) return;
    throw new ApiError("invalid", `invalid ${name}=${view[name]}: ${expectation}`);
  };
  const isIntegerIn = (low, high) => (text) => /^-?\d+$/.test(text) && low <= Number(text) && Number(text) <= high;
  for (const name of Object.keys(view)) check(name, () => PARAMETERS.includes(name), "there is no such parameter");
  check("k", isIntegerIn(1, MAX_K), `the number of clusters must be a whole number from 1 to ${MAX_K}`);
  check("group", (name) => status.groups.some((group) => group.name === name), "the stream has no such group");
  for (const name of ["range", "since", "until", "compare"]) {
    check(name, () => status.settings.panes.length > 0, "the stream has no time panes (--panes)");
  }
  check("range", (text) => text === "custom" || parseDuration(text) > 0, "expected a duration such as 15m");
  check("range", (text) => text === "custom" || !(view.since || view.until), "it cannot be combined with since or until");
  for (const name of ["since", "until"]) {
    check(name, (text) => !/^\s*[\d.]{1,8}\s*$/.test(text), "add a unit, as in 15m, or give a time such as 2026-03-01T12:00");
  }
  check("compare", (text) => text === "previous" || parseDuration(text) > 0, 'expected "previous" or a duration such as 1d');
  check("compare", () => hasTimeRange(view), "choose a time range to compare");
  check("view", (text) => text === "pca" || text === "columns", 'expected "pca" or "columns"');
  check("view", (text) => text === "pca" || listNumericColumns(status).length > 0, "the stream has no numeric columns");
  for (const name of ["x", "y"]) check(name, (column) => listNumericColumns(status).includes(column), "there is no such numeric column");
  check("frame", (text) => text === "all", 'expected "all"');
  check("zoom", parseZoom, "expected LEFT_RIGHT_BOTTOM_TOP, in ascending pairs");
  check("cluster", isIntegerIn(-1, Number.MAX_SAFE_INTEGER), "expected a cluster id");
  for (const name of ["rows", "anomalies"]) check(name, isIntegerIn(1, 1e6), "expected a page number from 1");
  check("ids", (text) => /^\d+(\.\d+)*$/.test(text), "expected cluster ids separated by dots");
}

export const hasTimeRange = (view) => Boolean(view.since || (view.range && view.range !== "custom"));

/** Return the request fields that select the group and time range. */
export function buildScope({ group, range, since, until }, { watermark, kept }) {
  if (!range || range === "custom" || !watermark) return { group, since, until };
  // A preset counts back from the watermark, so it also suits a file or a replay. The server rounds `since`
  // down to the start of a pane, so half a pane is added to select the nearest start.
  const paneSeconds = Math.min(...kept.map(({ pane }) => parseDuration(pane)));
  const seconds = Math.max(0, parseDuration(range) - paneSeconds / 2);
  return { group, since: new Date(Date.parse(watermark) - seconds * 1000).toISOString() };
}

/** Return the request fields that select features and rows. */
export function buildSelection({ feature, where }) {
  // A semicolon within quotes is part of a value.
  const conditions = where?.match(/(?:"[^"]*"|[^;])+/g)?.map((text) => text.trim()).filter(Boolean);
  return { features: feature.length ? feature : undefined, where: conditions?.length ? conditions : undefined };
}

/** Return the `axes` field of a picture request. */
export function buildAxes({ view, x, y }, status) {
  if (view === "pca") return "pca";
  if (view !== "columns" && !x && !y) return "auto";
  const columns = listNumericColumns(status);
  return [x ?? columns[0], y ?? columns[1] ?? columns[0]];
}
