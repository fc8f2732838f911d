// The form controls. They display the view, and a change navigates to a new one.

import { $, createElement } from "./dom.js";
import { formatDuration, parseDuration } from "./format.js";
import { listDefaultFeatures, listNumericColumns, listSelectableFeatures } from "./schema.js";
import { buildAxes, hasTimeRange, navigate, usesSharedModel } from "./view.js";

const RANGE_PRESETS = ["10s", "30s", "1m", "5m", "15m", "1h", "6h", "1d", "7d", "30d", "365d"];
const COMPARISON_OFFSETS = ["1h", "1d", "7d"];
// Distinguishes a group with an empty name from all groups.
const GROUP_PREFIX = ":";

const getControl = (name) => $(`:is(#controls, #axes) [name="${name}"]`);
const renderedOptions = new WeakMap();
let editedControl = null;

export function bindControls(state) {
  for (const form of [$("#controls"), $("#axes")]) {
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("input", ({ target }) => (editedControl = target));
    form.addEventListener("change", ({ target }) => {
      editedControl = null;
      if (target.reportValidity()) navigate(getViewChanges(target, state));
    });
  }
  addEventListener("popstate", () => (editedControl = null));
  $("#stream").addEventListener("change", ({ target }) => location.assign(`../${encodeURIComponent(target.value)}/`));
  document.addEventListener("click", ({ target }) => {
    if (!target.closest("#features")) $("#features").open = false;
    const dataset = target.closest("[data-parameter]")?.dataset;
    if (dataset) navigate({ [dataset.parameter]: dataset.value || undefined });
  });
}

function getViewChanges({ name, value }, { status, clusters }) {
  if (name === "source") return value === "model" ? { k: undefined, feature: [] } : { k: clusters?.solution.ids.length ?? status.settings.k };
  if (name === "feature") {
    const names = new FormData($("#controls")).getAll("feature");
    return { feature: JSON.stringify(names) === JSON.stringify(listDefaultFeatures(status)) ? [] : names };
  }
  const changes = { [name]: value.trim() ? value : undefined };
  if (name === "group" && value) changes.group = value.slice(GROUP_PREFIX.length);
  if (name === "range") Object.assign(changes, { since: undefined, until: undefined });
  if (name === "range" && !hasTimeRange(changes)) changes.compare = undefined;
  if (name === "since" && !changes.since) changes.compare = undefined;
  if (name === "view") Object.assign(changes, { x: undefined, y: undefined });
  return changes;
}

export function renderControls({ view, status, clusters, streams, isLoading }) {
  const columns = listNumericColumns(status).map((name) => [name, name]);
  const groups = status.groups.map(({ name }) => name).sort().map((name) => [GROUP_PREFIX + name, name]);
  const range = view.range ?? (view.since || view.until ? "custom" : "");
  const axes = buildAxes(view, status);
  const hasColumnAxes = Array.isArray(axes);
  const offsets = COMPARISON_OFFSETS.map((offset) => [offset, `${formatDuration(parseDuration(offset))} earlier`]);
  const views = [["", "Automatic"], ["pca", "PCA"], ...(columns.length ? [["columns", "Two columns"]] : [])];

  renderControl("source", usesSharedModel(view, status) ? "model" : "solve", Boolean(status.model_version));
  if (view.k || !isLoading) renderControl("k", view.k ?? clusters?.solution.ids.length ?? "");
  renderControl("group", view.group === undefined ? "" : GROUP_PREFIX + view.group, groups.length > 0, [["", "All groups"], ...groups]);
  renderControl("range", range, status.settings.panes.length > 0, listRangeOptions(status.settings));
  renderControl("since", view.since ?? "", range === "custom");
  renderControl("until", view.until ?? "", range === "custom");
  renderControl("compare", view.compare ?? "", hasTimeRange(view), [["", "Nothing"], ["previous", "The range before"], ...offsets]);
  renderControl("where", view.where ?? "");
  renderControl("view", hasColumnAxes ? "columns" : (view.view ?? ""), true, views);
  renderControl("x", hasColumnAxes ? axes[0] : "", hasColumnAxes, columns);
  renderControl("y", hasColumnAxes ? axes[1] : "", hasColumnAxes, columns);
  renderFeatures(view, status);
  $("#stream").hidden = streams.length < 2;
  renderOptions($("#stream"), streams.map(({ name }) => [name, name]), ([name]) => new Option(name, name));
  $("#stream").value = status.name;
}

function renderControl(name, value, isVisible = true, options = null) {
  const control = getControl(name);
  control.parentElement.hidden = !isVisible;
  if (options) {
    const isListed = options.some(([optionValue]) => optionValue === value);
    const allOptions = isListed ? options : [...options, [value, name === "group" ? value.slice(GROUP_PREFIX.length) : value]];
    renderOptions(control, allOptions, ([optionValue, label]) => new Option(label, optionValue));
  }
  if (control !== editedControl && control.value !== `${value}`) control.value = value;
}

// Replacing the options closes an open list, so it is done only when they change.
function renderOptions(parent, options, createOption) {
  const signature = JSON.stringify(options);
  if (renderedOptions.get(parent) === signature) return;
  renderedOptions.set(parent, signature);
  parent.replaceChildren();
  for (const option of options) parent.append(createOption(option));
}

function renderFeatures(view, status) {
  const selected = new Set(view.feature.length ? view.feature : listDefaultFeatures(status));
  const names = [...new Set([...listSelectableFeatures(status), ...selected])];
  const createCheckbox = (name) =>
    createElement("label", {}, createElement("input", { type: "checkbox", name: "feature", value: name }), name);
  renderOptions($("#feature-options"), names, createCheckbox);
  for (const checkbox of $("#feature-options").querySelectorAll("input")) {
    checkbox.checked = selected.has(checkbox.value);
    checkbox.disabled = checkbox.checked && selected.size === 1;
  }
  $("#features summary").textContent = `Features: ${selected.size} of ${names.length}`;
  $("#features").hidden = names.length < 2;
}

function listRangeOptions({ panes, all_time, half_life }) {
  const durations = panes.flatMap((tier) => tier.split(":")).map(parseDuration).filter(Number.isFinite);
  const isRetained = (seconds) => Math.min(...durations) <= seconds && seconds <= Math.max(...durations);
  const presets = RANGE_PRESETS.filter((preset) => isRetained(parseDuration(preset)));
  return [
    ["", all_time ? (half_life ? "All time, decayed" : "All time") : "All retained"],
    ...presets.map((preset) => [preset, `Newest ${formatDuration(parseDuration(preset)).replace(/^1 /, "")}`]),
    ["custom", "Between…"],
  ];
}
