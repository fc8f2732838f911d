// Loads the results of a view.

import { ApiError, getJson, postQuery } from "./api.js";
import { formatShare } from "./format.js";
import { assignColors } from "./theme.js";
import { MAX_K, buildAxes, buildScope, buildSelection, getSolveKey, hasTimeRange, isDefaultSolve, usesSharedModel } from "./view.js";

export const PAGE_SIZE = 10;
const MAX_CURVE_LENGTH = 40;
const MAX_MARKS = 100;
const CURVE_TIME_LIMIT_SECONDS = 20;

// The last clusters of each solve key. They supply ids, colours, the orientation of the PCA axes, and unchanged profiles.
const previousClusters = new Map();
let sharedModel = null;

/** Return a key that changes when a file is served again, or a stream is reset or redefined. */
export const getSourceKey = ({ name, topic, epoch, partitions, layout, history }) =>
  JSON.stringify([name, epoch, layout, history, topic ? topic : partitions.map(({ published }) => published)]);

/** Return a key that changes when points are added, expire or decay, or the shared model is replaced. */
export const getDataVersion = ({ epoch, accepted, count, watermark, model_version }) =>
  [epoch, accepted, count, Date.parse(watermark) / 1000 || 0, model_version ?? 0].join("-");

export function clearPreviousClusters() {
  previousClusters.clear();
  sharedModel = null;
}

/** Return a query's response, or `{error}` if this request cannot succeed. */
async function postOptionalQuery(name, body, signal) {
  try {
    return await postQuery(name, body, signal);
  } catch (error) {
    if (error.isPermanent) return { error: error.message };
    throw error;
  }
}

const getPageOffset = (page = 1) => (page - 1) * PAGE_SIZE;

function buildSolveRequest({ view, status, defaults: { solution, ...defaults } }) {
  const k = view.k ? Number(view.k) : (defaults.k ?? undefined);
  return { ...defaults, ...buildScope(view, status), ...buildSelection(view), k };
}

/** Return the solution that `summarize --serve` printed, if that is what `view` shows. */
const getPrintedSolution = ({ view, defaults }) => (isDefaultSolve(view) ? defaults.solution : undefined);

async function loadSharedModel({ model_version: version }, signal) {
  if (sharedModel?.model_version !== version) sharedModel = await getJson("v1/model", signal);
  return sharedModel;
}

/** Return the picture request's fields that keep cluster ids stable as data arrives. */
function buildIdFields(view, version, previous) {
  // Matching is preferred, since the server may already hold newer data than `version`.
  const hasOtherIds = view.ids && view.ids !== previous?.solution.ids.join(".");
  return hasOtherIds && view.version === version ? { cluster_ids: view.ids.split(".").map(Number) } : { match: previous?.solution };
}

async function requirePoints(scope, status, signal) {
  const parameters = new URLSearchParams(Object.entries(scope).filter(([, value]) => value !== undefined));
  const { count } = parameters.size ? await getJson(`v1/status?${parameters}`, signal) : status;
  if (count) return;
  throw new ApiError("invalid", status.accepted ? "no points fall in this group and time" : "no points have been counted yet");
}

/** Compare the view's time range with an earlier one, at the k of the displayed clusters. */
async function loadComparison({ compare }, request, model, signal) {
  const { algorithm, k, ...fields } = request;
  const clusterCount = model?.ids.length ?? (k?.to ? (await postQuery("solve", request, signal)).ids.length : k);
  return postOptionalQuery("compare", { ...fields, k: clusterCount, offset: compare === "previous" ? undefined : compare }, signal);
}

/** Return each cluster's share of the earlier range of `comparison`, by id. */
async function loadEarlierShares({ earlier: { since, until, group } }, solution, signal) {
  const { clusters = [] } = await postOptionalQuery("profile", { since, until, group, solution }, signal);
  const totalWeight = clusters.reduce((sum, { weight }) => sum + weight, 0);
  return new Map(clusters.map(({ id, weight }) => [id, weight / (totalWeight || 1)]));
}

function listMarks(alerts, comparison) {
  const createMark = (kind, rank, finding, shares) => {
    const name = `${kind[0].toUpperCase()}${rank + 1} ${finding.kind}`;
    return { kind, rank, name, finding, label: `${name}: ${shares}`, point: finding.center_values ?? finding.center };
  };
  return [
    ...(alerts?.alerts ?? []).map((alert, rank) => createMark("alert", rank, alert, `${formatShare(alert.share)} now`)),
    ...(comparison?.changes ?? []).map((change, rank) =>
      createMark("change", rank, change, `${formatShare(change.share_before)} → ${formatShare(change.share_after)}`)),
  ];
}

/** Load the clusters, their picture and profiles and, with a time range, its alerts and comparison. */
export async function loadClusters(state, signal) {
  const { view, status } = state;
  const [scope, request, version] = [buildScope(view, status), buildSolveRequest(state), getDataVersion(status)];
  await requirePoints(scope, status, signal);
  const model = usesSharedModel(view, status) ? await loadSharedModel(status, signal) : null;
  const [comparison, alerts] = await Promise.all([
    view.compare && loadComparison(view, request, model, signal),
    hasTimeRange(view) && postOptionalQuery("alerts", { ...scope, features: request.features }, signal),
  ]);
  const marks = listMarks(alerts, comparison);
  const previous = previousClusters.get(getSolveKey(view));
  const fixedSolution = model ?? getPrintedSolution(state);
  const { picture, ...solution } = await postQuery("picture", {
    ...request,
    ...(fixedSolution ? { solution: { ...fixedSolution, detector: undefined }, measure: Boolean(model) } : buildIdFields(view, version, previous)),
    n: 1,
    axes: buildAxes(view, status),
    plane: previous?.plane,
    marks: marks.slice(0, MAX_MARKS).map(({ point }) => point),
    page: { cluster: view.cluster && Number(view.cluster), offset: getPageOffset(view.rows), limit: PAGE_SIZE },
  }, signal);
  // Selecting a cluster, a page of rows or other axes leaves the profiles unchanged.
  const profileKey = JSON.stringify([version, scope, ...["since", "until", "count", "where", "ids", "centers"].map((name) => solution[name])]);
  const [profile, earlierShares] = await Promise.all([
    previous?.profileKey === profileKey ? previous.profile : postOptionalQuery("profile", { ...scope, solution }, signal),
    comparison?.earlier && loadEarlierShares(comparison, solution, signal),
  ]);
  const colors = assignColors(solution.ids, previous?.colors);
  previousClusters.set(getSolveKey(view), { solution, colors, profile, profileKey, plane: picture.plane ?? previous?.plane });
  const positionMark = (mark, index) => ({ ...mark, ...(picture.marks[index] ?? { x: null, y: null, cluster: null }) });
  return { solution, model, picture, profile, colors, comparison, earlierShares, alerts, version, marks: marks.map(positionMark) };
}

export function loadAnomalies({ view, status }, signal) {
  const page = { offset: getPageOffset(view.anomalies), limit: PAGE_SIZE };
  return postOptionalQuery("anomalies", { ...buildScope(view, status), ...buildSelection(view), ...page }, signal);
}

/** Load the cost at each k of the command's range, or else up to twice the stream's k. */
export function loadCurve(state, signal) {
  const request = buildSolveRequest(state);
  const printed = getPrintedSolution({ ...state, view: { ...state.view, k: undefined } });
  if (printed?.curve) return printed;
  if (state.defaults.k?.to) return postOptionalQuery("solve", { ...request, k: state.defaults.k }, signal);
  const to = Math.min(MAX_K, Math.max(10, 2 * state.status.settings.k));
  const k = { from: 1, to, step: Math.ceil(to / MAX_CURVE_LENGTH) };
  return postOptionalQuery("solve", { ...request, k, time_limit: CURVE_TIME_LIMIT_SECONDS }, signal);
}

/** Return the displayed solution with an anomaly detector, in the form that `assign --solution` reads. */
export async function loadModel({ view, status, clusters }) {
  if (clusters.model) return clusters.model;
  const { detector } = await postOptionalQuery("detector", { ...buildScope(view, status), ...buildSelection(view) });
  return { ...clusters.solution, detector };
}
