// The header, the problem banner and the counters of the whole stream.

import { $, createElement, setChildren } from "./dom.js";
import { formatCompact, formatCount, formatDuration, formatInteger, formatPercent, formatSentence, joinPhrases } from "./format.js";

const createItems = (texts) => texts.map((text) => createElement("li", {}, text));

export function renderHealth(state) {
  const { status, statusError } = state;
  setChildren("#problems", ...createItems(listProblems(state).map(formatSentence)));
  if (!status) return;
  const { name, settings, rate, lag } = status;
  document.title = `${name} · stream-coreset`;
  document.body.classList.toggle("file", status.topic === "");
  $("#name").textContent = name;
  $("#definition").textContent = !settings ? "" : joinPhrases(
    formatCount(status.accepted, "point"),
    `${state.clusters?.solution.metric ?? settings.metric} ${settings.objective.replace("k", "k-")}`,
    settings.outliers && `${formatPercent(settings.outliers)} outliers`,
    settings.half_life && `half-life ${formatDuration(settings.half_life)}`,
    status.rejected && `${formatInteger(status.rejected)} rejected`,
  );
  $("#points output").textContent = formatInteger(status.accepted);
  $("#rate output").textContent = rate === null || statusError ? "unknown" : formatCompact(rate);
  $("#lag output").textContent = lag === null || statusError ? "unknown" : formatInteger(lag);
  $("#rejected output").textContent = formatInteger(status.rejected);
  setChildren("#rejections", ...createItems(listRejections(status)));
  renderSnapshotAge(state);
}

/** Show the age of the last status's snapshot, which keeps growing while paused or disconnected. */
export function renderSnapshotAge({ status, statusTime, isPaused }) {
  const age = status?.age ?? null;
  const ageText = age !== null && `Snapshot ${formatDuration(age + (Date.now() - statusTime) / 1000)} old`;
  $("#snapshot-age").textContent = joinPhrases(isPaused && "Paused", ageText);
}

function listProblems({ status, statusError, queryError, clusters }) {
  if (statusError?.code === "unauthorized") return [];
  const error = statusError ?? queryError;
  return [
    error && `${error.message}; ${clusters ? "these results may be stale" : "retrying"}`,
    ...(status?.problems ?? []),
    status?.missing.length && `results lack ${formatCount(status.missing.length, "partition")}`,
    status?.last_rejection && status.rejected > status.accepted && `most rows are being rejected, such as ${status.last_rejection}`,
    ...(status?.gaps ?? []).map(({ partition }) => `partition ${partition} lost input before it was read`),
    clusters?.solution.time_limited && "the solver reached its time limit, so a reload may give other clusters",
  ].filter(Boolean);
}

function listRejections({ rejected_by_reason, last_rejection, filled, filtered, late, new_fields = [] }) {
  const reasons = Object.entries(rejected_by_reason).sort(([, first], [, second]) => second - first);
  return [
    ...reasons.map(([reason, count]) => `${formatCount(count, "row")} rejected: ${reason.replaceAll("_", " ")}`),
    last_rejection && `Latest rejection: ${last_rejection}`,
    filled && `${formatCount(filled, "row")} took a fill value`,
    filtered && `${formatCount(filtered, "row")} excluded by the stream's filter`,
    late && `${formatCount(late, "row")} too late for every pane`,
    new_fields.length && `New fields that are not features: ${new_fields.join(", ")}`,
  ].filter(Boolean);
}
