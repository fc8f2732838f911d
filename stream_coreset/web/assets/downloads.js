// Downloads of the current view.

import { $, createElement } from "./dom.js";
import { formatTimestamp } from "./format.js";
import { loadModel } from "./queries.js";
import { listCenterRecords } from "./schema.js";

const URL_LIFETIME_MS = 60_000;
const PNG_SCALE = 2;

/** Each returns the URL of its file's content. */
const EXPORTERS = {
  "centers.csv": ({ clusters }) => createCsvUrl(listCenterRows(clusters.solution)),
  "profiles.csv": ({ clusters }) => createCsvUrl(listProfileRows(clusters.profile)),
  "model.json": async (state) => createBlobUrl(JSON.stringify(await loadModel(state)), "application/json"),
  "plot.png": () => exportPng(),
  "plot.svg": () => exportSvg(),
};

export function bindDownloads(state, onError) {
  $("#downloads").addEventListener("click", async ({ target: { name } }) => {
    if (!name) return;
    try {
      const download = `${state.status.name.replace(/[^\p{L}\p{N}_-]+/gu, "_")}-${name}`;
      createElement("a", { href: await EXPORTERS[name](state), download }).click();
    } catch (error) {
      onError(error);
    }
  });
}

function exportSvg() {
  const svg = $("#scatter svg").cloneNode(true);
  for (const element of svg.querySelectorAll(".overlay")) element.remove();
  return createBlobUrl(new XMLSerializer().serializeToString(svg), "image/svg+xml");
}

async function exportPng() {
  const image = createElement("img", { src: exportSvg() });
  await image.decode();
  const canvas = createElement("canvas", { width: PNG_SCALE * image.width, height: PNG_SCALE * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return createBlobUrl(await new Promise((resolve) => canvas.toBlob(resolve)), "image/png");
}

function createBlobUrl(content, type) {
  const url = URL.createObjectURL(new Blob([content], { type }));
  setTimeout(() => URL.revokeObjectURL(url), URL_LIFETIME_MS);
  return url;
}

// The byte order mark makes Excel read the file as UTF-8.
const createCsvUrl = (rows) => createBlobUrl(`\uFEFF${rows.map((row) => `${row.map(encodeCsvCell).join(",")}\r\n`).join("")}`, "text/csv");

/** Quote text, and prefix an apostrophe if a spreadsheet would evaluate it as a formula. */
function encodeCsvCell(value) {
  if (value === null || value === undefined || typeof value === "number") return `${value ?? ""}`;
  const text = Array.isArray(value) ? JSON.stringify(value) : `${value}`;
  return `"${/^(\s*[=+\-@]|[\t\r])/.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function listCenterRows(solution) {
  const records = listCenterRecords(solution);
  const columns = Object.keys(records[0]);
  const makeUnique = (name) => (columns.includes(name) ? makeUnique(`_${name}`) : name);
  const rows = solution.ids.map((id, index) => [id, solution.shares[index], solution.weights[index], ...columns.map((name) => records[index][name])]);
  return [[...["cluster", "share", "weight"].map(makeUnique), ...columns], ...rows.sort(([first], [second]) => first - second)];
}

function listProfileRows({ clusters, error }) {
  if (error) throw new Error(error);
  const rows = [["cluster", "share", "description", "column", "statistic", "category", "value", "overall_value", "missing_share", "score"]];
  for (const { id, share, description, features, kept = [] } of clusters) {
    for (const { name, statistic, value, overall_value, categories = [], missing_share, score } of [...features, ...kept]) {
      const convertValue = (number) => (statistic === "time" && number !== null ? formatTimestamp(number) : number);
      const entries = categories.map((category) => ["share", category.name, category.share, category.overall_share]);
      if (!entries.length) entries.push([statistic, null, convertValue(value), convertValue(overall_value)]);
      rows.push(...entries.map((entry) => [id, share, description, name, ...entry, missing_share, score]));
    }
  }
  return rows;
}
