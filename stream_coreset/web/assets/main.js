// The application state, the loops that update it, and the render function that displays it.

import { ApiError, getJson, hasToken, importUrlToken, storeToken } from "./api.js";
import { renderClusters } from "./clusters.js";
import { bindControls, renderControls } from "./controls.js";
import { bindCurve, renderCurve } from "./curve.js";
import { $ } from "./dom.js";
import { bindDownloads } from "./downloads.js";
import { renderAnomalies, renderTimeFindings } from "./findings.js";
import { formatSentence } from "./format.js";
import { renderHealth, renderSnapshotAge } from "./health.js";
import { clearPreviousClusters, getDataVersion, getSourceKey, loadAnomalies, loadClusters, loadCurve } from "./queries.js";
import { renderScatter } from "./scatter.js";
import { bindScatter } from "./scatter_input.js";
import { amendView, getSolveKey, readView, validateView } from "./view.js";

const POLL_INTERVAL_MS = 2000;

importUrlToken();

const state = {
  view: readView(),
  // Server responses.
  status: null,
  statusTime: 0,
  defaults: {},
  streams: [],
  clusters: null,
  anomalies: null,
  curve: null,
  // `viewError` is permanent for this view and data. The other two are retried.
  viewError: null,
  statusError: null,
  queryError: null,
  isLoading: true,
  isPaused: false,
};

// Each result is reloaded when its key changes. When only the data changes, it is reloaded after a delay
// of `delayFactor` times its last duration, which limits the load on the server.
const RESULTS = [
  { name: "clusters", load: loadClusters, minDelayMs: 0, delayFactor: 4, getKey: ({ ids, version, anomalies, zoom, ...view }) => JSON.stringify(view) },
  { name: "anomalies", load: loadAnomalies, minDelayMs: 0, delayFactor: 10, getKey: (view) => getSolveKey({ ...view, k: "" }) + view.anomalies },
  { name: "curve", load: loadCurve, minDelayMs: 15_000, delayFactor: 20, getKey: (view) => getSolveKey({ ...view, k: "" }) },
];
const loadRecords = new Map();
let queryController = null;
let isPolling = false;

function setState(changes) {
  Object.assign(state, changes);
  renderPage();
}

function renderPage() {
  const { status, statusError, clusters, viewError, isLoading } = state;
  const needsToken = statusError?.code === "unauthorized";
  const screen = needsToken ? "#sign-in" : status?.settings ? "main" : "#placeholder";
  for (const selector of ["main", "#placeholder", "#sign-in"]) $(selector).hidden = selector !== screen;
  $("#token-error").hidden = !hasToken();
  $("#pause").hidden = screen !== "main";
  $("#pause").textContent = state.isPaused ? "Resume" : "Pause";
  if (status) $("#placeholder").textContent = `There is no snapshot of ${status.name} yet. Is an ingest worker running?`;
  renderHealth(state);
  if (screen !== "main") return;

  renderControls(state);
  $("#notice").hidden = !viewError && Boolean(clusters);
  $("#notice").textContent = viewError ? formatSentence(viewError) : "Solving…";
  $("#notice").className = viewError ? "banner" : "card";
  $("#results").hidden = !clusters;
  $("#results").setAttribute("aria-busy", isLoading);
  if (!clusters) return;
  renderIfChanged(renderClusters, clusters);
  renderIfChanged(renderTimeFindings, clusters);
  renderIfChanged(renderAnomalies, state.anomalies);
  renderIfChanged(renderScatter, clusters, state.view.zoom, ...getSize("#scatter"));
  renderIfChanged(renderCurve, state.curve, clusters, ...getSize("#curve"));
}

const renderedInputs = new Map();
const getSize = (selector) => [$(selector).clientWidth, $(selector).clientHeight];

function renderIfChanged(render, ...inputs) {
  if (renderedInputs.get(render)?.every((input, index) => input === inputs[index])) return;
  renderedInputs.set(render, inputs);
  render(state);
}

async function pollStatus() {
  if (isPolling) return;
  isPolling = true;
  try {
    const status = await getJson("v1/status");
    if (!state.status || getSourceKey(status) !== getSourceKey(state.status)) await resetSource();
    setState({ status, statusTime: Date.now(), statusError: null });
    if (!queryController) refreshResults();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    setState({ statusError: error });
  } finally {
    isPolling = false;
  }
}

/** Discard every result, since the server now holds another file or a redefined stream. */
async function resetSource() {
  const defaults = await getJson("defaults.json");
  const hasSiblingStreams = /\/streams\/[^/]+\/$/.test(location.pathname);
  const listing = hasSiblingStreams ? await getJson("../../streams").catch(() => null) : null;
  cancelQueries();
  loadRecords.clear();
  clearPreviousClusters();
  Object.assign(state, { defaults, streams: listing?.streams ?? [], clusters: null, anomalies: null, curve: null });
}

function cancelQueries() {
  queryController?.abort();
  queryController = null;
}

async function refreshResults() {
  if (!state.status?.settings) return;
  const { signal } = (queryController = new AbortController());
  try {
    validateView(state.view, state.status);
    for (const result of RESULTS) await refreshResult(result, signal);
    setState({ queryError: null, isLoading: false });
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof ApiError)) reportError(error);
    if (error.isPermanent) loadRecords.clear();
    setState(error.isPermanent ? { viewError: error.message, queryError: null, clusters: null } : { queryError: error });
  } finally {
    if (!signal.aborted) queryController = null;
  }
}

async function refreshResult({ name, load, getKey, minDelayMs, delayFactor }, signal) {
  const [key, previous] = [getKey(state.view), loadRecords.get(name)];
  // A range such as since=15m moves with the wall clock, even when no data arrives.
  const isSliding = /\d\s*[a-z]$|^today$|^yesterday$/.test(state.view.since ?? "");
  const version = getDataVersion(state.status) + (isSliding ? Math.floor(Date.now() / 10_000) : "");
  if (previous?.key === key && (previous.version === version || performance.now() < previous.nextLoadTime)) return;
  if (previous?.key !== key && name !== "clusters") {
    loadRecords.delete(name);
    setState({ [name]: null });
  }
  const startTime = performance.now();
  const value = await load({ ...state }, signal);
  signal.throwIfAborted();
  const delayMs = Math.max(minDelayMs, delayFactor * (performance.now() - startTime));
  loadRecords.set(name, { key, version, nextLoadTime: performance.now() + delayMs });
  if (name === "clusters") recordClusterIds(value);
  setState({ [name]: value, view: readView(), viewError: null, isLoading: false });
}

/** Store inherited ids in the URL, so that it reproduces them on the same data. */
function recordClusterIds({ solution, model, version }) {
  const isInherited = !model && solution.ids.some((id, index) => id !== index);
  amendView(isInherited ? { ids: solution.ids.join("."), version } : { ids: undefined, version: undefined });
}

addEventListener("hashchange", () => {
  cancelQueries();
  const view = readView();
  // Zooming needs no request.
  if (JSON.stringify({ ...view, zoom: undefined }) !== JSON.stringify({ ...state.view, zoom: undefined })) loadRecords.delete("clusters");
  setState({ view, isLoading: !loadRecords.has("clusters") });
  refreshResults();
});

$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  storeToken($("#token").value.trim());
  pollStatus();
});

$("#pause").addEventListener("click", () => {
  setState({ isPaused: !state.isPaused });
  pollIfActive();
});

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  renderedInputs.clear();
  renderPage();
});

function pollIfActive() {
  if (!state.isPaused && !document.hidden && state.statusError?.code !== "unauthorized") pollStatus();
}

document.addEventListener("visibilitychange", pollIfActive);
setInterval(pollIfActive, POLL_INTERVAL_MS);
setInterval(() => renderSnapshotAge(state), 1000);
const resizeObserver = new ResizeObserver(() => requestAnimationFrame(renderPage));
for (const selector of ["#scatter", "#curve"]) resizeObserver.observe($(selector));
bindControls(state);
bindScatter(state);
bindCurve(state);
bindDownloads(state, (error) => setState({ viewError: `the download failed: ${error.message}` }));
pollStatus();
