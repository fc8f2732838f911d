// Number, time and text formatting.

const createFormatter = (options) => new Intl.NumberFormat("en", options).format;

export const formatInteger = createFormatter({ maximumFractionDigits: 0 });
export const formatCompact = createFormatter({ notation: "compact", maximumSignificantDigits: 3 });
export const formatPercent = createFormatter({ style: "percent", maximumSignificantDigits: 2 });
const formatFixedPercent = createFormatter({ style: "percent", minimumFractionDigits: 1 });
export const formatShare = (fraction) => (fraction > 0 && fraction < 0.0005 ? "<0.1%" : formatFixedPercent(fraction));

function createPrecisionFormatter(digits) {
  const formatDecimal = createFormatter({ maximumSignificantDigits: digits, maximumFractionDigits: 0, roundingPriority: "morePrecision" });
  const needsExponent = (magnitude) => magnitude >= 1e10 || (magnitude > 0 && magnitude < 1e-4);
  return (value) => (needsExponent(Math.abs(value)) ? value.toExponential(digits - 1) : formatDecimal(value));
}

export const formatNumber = createPrecisionFormatter(3);
export const formatStatistic = createPrecisionFormatter(5);
// Six digits resolve a latitude to about 10 m.
const formatCoordinate = createPrecisionFormatter(6);

/** Format an axis tick. `step` is the distance between ticks, and `magnitude` the largest absolute value on the axis. */
export function formatTick(value, step, magnitude) {
  const digits = Math.min(17, Math.max(1, Math.floor(Math.log10(magnitude)) - Math.floor(Math.log10(step)) + 1));
  const notation = magnitude >= 1e15 || magnitude < 1e-4 ? "scientific" : magnitude >= 1e4 && digits <= 3 ? "compact" : "standard";
  return value ? createFormatter({ notation, maximumSignificantDigits: digits })(value) : "0";
}

/** Format a cell of a record: a number, text, a vector or null. */
export function formatValue(value) {
  if (Array.isArray(value)) return value.length > 4 ? `${value.slice(0, 4).map(formatValue).join(", ")}, … (${value.length} values)` : value.map(formatValue).join(", ");
  return typeof value === "number" ? formatCoordinate(value) : `${value ?? "–"}`;
}

export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatSentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.?…]$/.test(text) ? "" : "."}`;
export const formatTimestamp = (seconds) => new Date(seconds * 1000).toISOString().replace(/\.\d+Z/, "Z");
export const joinPhrases = (...phrases) => phrases.filter(Boolean).join(" · ");

const DURATION_UNITS = { w: [604_800, "week"], d: [86_400, "day"], h: [3600, "hour"], m: [60, "minute"], s: [1, "second"] };

/** Convert a duration such as "15m" or "1h30m" to seconds. Returns NaN if it is malformed. */
export function parseDuration(text) {
  if (!/^(\d+(\.\d+)?[wdhms])+$/.test(text)) return NaN;
  return [...text.matchAll(/([\d.]+)(\w)/g)].reduce((sum, [, count, unit]) => sum + count * DURATION_UNITS[unit][0], 0);
}

export function formatDuration(seconds) {
  const units = Object.values(DURATION_UNITS).slice(1);
  const [unitSeconds, noun] = units.find(([length]) => length <= seconds) ?? DURATION_UNITS.s;
  return formatCount(Math.round(seconds / unitSeconds), noun);
}

export function formatTimeRange({ since, until }) {
  if (!since) return "";
  const [start, end] = [since, until].map((time) => time.replace(/(:00)?Z$/, "").split("T"));
  return `${start.join(" ")} to ${(start[0] === end[0] ? end.slice(1) : end).join(" ")} UTC`;
}

/** Format an estimated cost with its 95% interval. A bound that is null is unknown. */
export function formatCost(cost, low, high) {
  const interval = low === null ? "" : low === high ? " (exact)" : ` (95%: ${formatNumber(low)} to ${high === null ? "∞" : formatNumber(high)})`;
  return `cost ${formatNumber(cost)}${interval}`;
}
