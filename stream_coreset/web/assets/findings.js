// Anomalous rows, alerts, and changes from an earlier range.

import { $, createTable, renderPager, setChildren } from "./dom.js";
import { formatCount, formatNumber, formatPercent, formatSentence, formatShare, formatTimeRange, formatValue, joinPhrases } from "./format.js";
import { PAGE_SIZE } from "./queries.js";
import { OUTLIER_ID, createClusterLabel } from "./theme.js";

function renderSection(selector, note, content) {
  $(`${selector} h2 span`).textContent = note;
  setChildren(`${selector} .scroll`, content);
}

/** Format the features that contribute most, each with its value in `record` if it has one. */
function formatReasons(features, record) {
  const formatReason = ([name, fraction]) =>
    `${name}${Object.hasOwn(record, name) ? ` = ${formatValue(record[name])}` : ""} (${formatPercent(fraction)})`;
  return Object.entries(features).sort(([, first], [, second]) => second - first).map(formatReason).join(", ");
}

export function renderAnomalies({ anomalies }) {
  const { rows, total = 0, offset = 0, error } = anomalies ?? {};
  renderPager("#anomalies", "anomalies", offset / PAGE_SIZE + 1, PAGE_SIZE, total);
  if (!rows) return renderSection("#anomalies", "", error ? formatSentence(error) : "Scoring…");
  const columns = Object.keys(rows[0]?.record ?? {});
  const cells = rows.map(({ id, score, features, record }) =>
    [`${id}`, score.toFixed(6), formatReasons(features, record), ...columns.map((name) => formatValue(record[name]))]);
  const note = `${formatCount(total, "sampled row")} ranked; the score is the share of all rows that are less unusual`;
  renderSection("#anomalies", note, createTable(["Id", "Score", "Reasons, by contribution", ...columns], cells));
}

export function renderTimeFindings({ clusters }) {
  $("#alerts").hidden = !clusters.alerts;
  $("#changes").hidden = !clusters.comparison;
  if (clusters.alerts) renderAlerts(clusters);
  if (clusters.comparison) renderChanges(clusters);
}

/** Return a table row for each mark of `kind`. `listCells` takes its finding, and the label of the cluster that it lies in. */
function listMarkRows({ marks, colors }, kind, listCells) {
  const createLabel = (id) => (id === null ? "" : id === OUTLIER_ID ? "none" : createClusterLabel(id, colors));
  return marks.filter((mark) => mark.kind === kind).map(({ name, cluster, finding }) => [name, ...listCells(finding, createLabel(cluster))]);
}

function renderAlerts(clusters) {
  const { history_count, error, skip_reason } = clusters.alerts;
  if (error ?? skip_reason) return renderSection("#alerts", "", formatSentence(`not evaluated: ${error ?? skip_reason}`));
  const rows = listMarkRows(clusters, "alert", (alert, clusterLabel) => [
    `${formatShare(alert.usual_low)} to ${formatShare(alert.usual_high)}`,
    formatShare(alert.share),
    clusterLabel,
    formatReasons(alert.features, alert.center_values),
    alert.example_ids.join(", "),
  ]);
  const content = rows.length ? createTable(["Region", "Usual share", "Share now", "Nearest cluster", "Features", "Example ids"], rows) : "No alerts.";
  renderSection("#alerts", `${formatTimeRange(clusters.alerts)}, against ${formatCount(history_count, "earlier range")}`, content);
}

function renderChanges(clusters) {
  const { earlier, ratio, error } = clusters.comparison;
  if (error) return renderSection("#changes", "", formatSentence(error));
  const rows = listMarkRows(clusters, "change", ({ kind, share_before, share_after, distance }, clusterLabel) =>
    [`${formatShare(share_before)} → ${formatShare(share_after)}`, clusterLabel, kind === "moved" ? formatNumber(distance) : ""]);
  const headers = ["Region", "Share of the region", "Nearest cluster", "Distance moved"];
  const ratioText = ratio.value !== null && `its centres now cost ${formatNumber(ratio.value)} times as much as new ones`;
  renderSection("#changes", joinPhrases(`against ${formatTimeRange(earlier)}`, ratioText), rows.length ? createTable(headers, rows) : "No significant change.");
}
