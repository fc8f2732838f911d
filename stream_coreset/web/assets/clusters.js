// The cluster list, the side-by-side profiles, the selected cluster's rows and the column report.

import { $, createElement, createTable, renderPager, setChildren } from "./dom.js";
import { formatCost, formatCount, formatNumber, formatPercent, formatShare, formatStatistic, formatTimestamp, formatValue, joinPhrases } from "./format.js";
import { PAGE_SIZE } from "./queries.js";
import { listCoordinates } from "./schema.js";
import { OUTLIER_ID, createClusterLabel } from "./theme.js";

// The effect size, in standard deviations, above which a value is highlighted.
const DISTINCTIVE_SCORE = 0.5;
const MAX_CATEGORIES = 3;
const MAX_PROFILE_CELLS = 20_000;

const listColumnProfiles = ({ features, kept = [] }) => [...features, ...kept];
const sortById = (items) => items.toSorted((first, second) => first.id - second.id);

export function renderClusters(state) {
  renderClusterList(state);
  renderModelNote(state.clusters);
  renderProfiles(state.clusters);
  renderRows(state);
  renderColumns(state);
}

function renderClusterList({ clusters: { solution, profile, picture, colors, earlierShares }, view }) {
  const createItem = (id, share, description, details) => {
    const earlierShare = earlierShares?.has(id) ? createElement("small", {}, `was ${formatShare(earlierShares.get(id))}`) : "";
    const isSelected = `${id}` === view.cluster;
    const button = createElement("button", { id: `cluster${id}`, className: "cluster" },
      createClusterLabel(id, colors, id === OUTLIER_ID ? "×" : `${id}`),
      createElement("span", { className: "shares" }, createElement("span", { className: "share" }, share), earlierShare),
      createElement("span", { className: "description" }, description),
      createElement("small", {}, details));
    button.setAttribute("aria-pressed", isSelected);
    Object.assign(button.dataset, { parameter: "cluster", value: isSelected ? "" : id });
    return createElement("li", {}, button);
  };
  const descriptions = new Map(profile.clusters?.map(({ id, description }) => [id, description]));
  const unit = picture.distance_unit && ` ${picture.distance_unit}`;
  const items = sortById(solution.ids.map((id, index) => ({ id, index }))).map(({ id, index }) =>
    createItem(id, formatShare(solution.shares[index]), descriptions.get(id) ?? "", joinPhrases(
      `size ${formatNumber(solution.weights[index])}`,
      `${formatShare(solution.costs[index] / solution.cost || 0)} of the cost`,
      `90% within ${formatNumber(solution.radii[index])}${unit}`,
    )));
  if (picture.outlier_count) {
    const details = `farther than ${formatNumber(solution.radius)}${unit} from every centre`;
    items.push(createItem(OUTLIER_ID, "", `Outliers: ${formatCount(picture.outlier_count, "sampled row")}`, details));
  }
  setChildren("#cluster-list", ...items);
  $("#cost").textContent = `total ${formatCost(solution.cost, solution.cost_low, solution.cost_high)}`;
}

function renderModelNote({ model }) {
  $("#model").hidden = !model;
  if (!model) return;
  const origin = model.pinned ? "pinned" : `fitted ${formatTimestamp(model.created).replace("T", " ").slice(0, 16)} UTC`;
  $("#model").textContent = `Shared model, version ${model.model_version}, ${origin}. The labels use these ids.`;
}

function renderProfiles({ profile: { clusters: profiles, error }, solution, colors }) {
  $("#profiles h2 span").textContent = "";
  if (error) return setChildren("#profiles .scroll", error);
  const clusters = sortById(profiles);
  const profilesByColumn = new Map();
  for (const cluster of clusters) {
    for (const column of listColumnProfiles(cluster)) {
      if (!profilesByColumn.has(column.name)) profilesByColumn.set(column.name, new Map());
      profilesByColumn.get(column.name).set(cluster.id, column);
    }
  }
  const keptNames = new Set(clusters[0].kept?.map(({ name }) => name));
  const getMaxScore = (columns) => Math.max(...[...columns.values()].map(({ score }) => score ?? 0));
  const ranked = [...profilesByColumn].sort(([, first], [, second]) => getMaxScore(second) - getMaxScore(first));
  const shown = ranked.slice(0, Math.ceil(MAX_PROFILE_CELLS / clusters.length));
  const rows = shown.map(([name, columns]) => {
    const [{ statistic }] = columns.values();
    const note = joinPhrases(statistic !== "mode" && (statistic === "time" ? "mean" : statistic), keptNames.has(name) && "not a feature");
    const cells = clusters.map(({ id }) => (columns.has(id) ? createProfileCell(columns.get(id)) : ""));
    return [createElement("span", {}, `${name} `, createElement("small", {}, note)), createProfileCell(getOverallProfile(columns)), ...cells];
  });
  const headers = clusters.map(({ id }) => createClusterLabel(id, colors, `${id} (${formatShare(solution.shares[solution.ids.indexOf(id)])})`));
  setChildren("#profiles .scroll", createTable(["Column", "All rows", ...headers], rows));
  $("#profiles h2 span").textContent = joinPhrases(
    `${formatCount(ranked.length, "column")}, most distinguishing first`,
    "highlighted values differ most from all rows",
    shown.length < ranked.length && `the first ${shown.length} are shown, and the CSV has all`,
  );
}

/** Return the profile of all rows, from one column's profiles by cluster. */
function getOverallProfile(columns) {
  const [{ statistic, overall_value, overall_missing_share }] = columns.values();
  const allCategories = [...columns.values()].flatMap(({ categories = [] }) => categories);
  const shares = new Map(allCategories.map(({ name, overall_share }) => [name, overall_share]));
  const categories = [...shares].map(([name, share]) => ({ name, share })).sort((first, second) => second.share - first.share);
  return { statistic, value: overall_value, missing_share: overall_missing_share, categories };
}

function createProfileCell({ statistic, value, categories = [], missing_share, score, summary = "" }) {
  const formatCategory = ({ name, share }) => `${name} ${formatPercent(share)}`;
  const [firstCategory, ...otherCategories] = categories.filter(({ share }) => share >= 0.005).slice(0, MAX_CATEGORIES).map(formatCategory);
  const valueText = typeof value !== "number" ? formatValue(value) : statistic === "time" ? formatTimestamp(value) : formatStatistic(value);
  const notes = [...otherCategories, missing_share >= 0.005 && `${formatPercent(missing_share)} missing`].filter(Boolean);
  const direction = ["high", "low"].find((word) => summary.startsWith(`${word} `)) ?? "";
  const headline = createElement("span", { className: score >= DISTINCTIVE_SCORE ? `distinctive ${direction}` : "" }, firstCategory ?? valueText);
  return createElement("span", {}, headline, ...notes.map((note) => createElement("small", {}, note)));
}

function renderRows({ clusters: { picture }, view }) {
  const { page: { ids, distances, records }, page_cluster: clusterId, page_total: total } = picture;
  const isMissing = view.cluster !== undefined && view.cluster !== `${clusterId}`;
  const [title, order] = clusterId === OUTLIER_ID ? ["Outliers", "farthest first"] : [`Rows of cluster ${clusterId}`, "nearest to the centre first"];
  const note = joinPhrases(isMissing && `there is no cluster ${view.cluster}`, `${formatCount(total, "sampled row")}, ${order}`);
  setChildren("#rows h2", title, createElement("span", {}, note));
  const columns = Object.keys(records[0] ?? {});
  const rows = ids.map((id, index) => [id, formatNumber(distances[index]), ...columns.map((name) => formatValue(records[index][name]))]);
  setChildren("#rows .scroll", createTable(["Id", "Distance to centre", ...columns], rows));
  renderPager("#rows", "rows", Number(view.rows ?? 1), PAGE_SIZE, total);
}

function renderColumns({ clusters: { solution, picture }, status, view }) {
  const { schema } = status.layout;
  const rows = schema ? describeFeatures(schema, picture.feature_notes) : describeCoordinates(status, view, solution);
  setChildren("#columns .scroll", createTable(["Column", "Use", "Note"], rows));
  $("#columns h2 span").textContent = `${rows.filter(([, use]) => use === "used").length} of ${rows.length} used`;
}

function describeFeatures({ features, kept = {}, ignored = {} }, notes) {
  const types = new Map([...features.map(({ name, type }) => [name, type]), ...Object.entries(kept)]);
  const keepsUnits = (name) => Object.keys(notes).length === 1 && ["vector", "geo_point"].includes(types.get(name));
  const describeScale = (name) => (keepsUnits(name) ? "own units" : ["categorical", "text"].includes(types.get(name)) ? "" : "scaled");
  return [
    ...Object.entries(ignored).map(([name, reason]) => [name, "left out", reason]),
    ...Object.entries(notes).map(([name, note]) => [name, "used", joinPhrases(types.get(name), describeScale(name), note)]),
    ...[...types.keys()].filter((name) => !Object.hasOwn(notes, name)).map((name) => [name, "not used", "stored, so it can be a feature or filter"]),
  ];
}

function describeCoordinates(status, view, { settings }) {
  return listCoordinates(status).map((name) => {
    if (view.feature.length && !view.feature.includes(name)) return [name, "not used", ""];
    return [name, "used", settings?.scale ? "scaled" : "own units"];
  });
}
