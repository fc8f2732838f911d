// The stream's columns, from its status.

/** Return the column names of a stream that has no feature schema. */
export const listCoordinates = ({ fields, dimensions }) =>
  fields.length ? fields : Array.from({ length: dimensions }, (_, index) => `x${index}`);

export function listDefaultFeatures(status) {
  return status.layout.schema?.features.map(({ name }) => name) ?? listCoordinates(status);
}

/** Return the names that a query accepts in `features`. */
export function listSelectableFeatures(status) {
  const keptColumns = Object.entries(status.layout.schema?.kept ?? {}).filter(([, type]) => type !== "vector");
  return [...listDefaultFeatures(status), ...keptColumns.map(([name]) => name)];
}

/** Return the stored columns that can be a plot axis. */
export function listNumericColumns(status) {
  const { schema } = status.layout;
  if (!schema) return listCoordinates(status);
  const isNumeric = ({ type, sources, is_time }) => (type === "numeric" && !is_time) || sources.length > 1;
  const keptColumns = Object.keys(schema.kept ?? {}).filter((name) => schema.kept[name] === "number");
  return [...new Set([...schema.features.filter(isNumeric).flatMap(({ sources }) => sources), ...keptColumns])];
}

/** Return each centre of `solution` as a record in the input's units. */
export function listCenterRecords({ center_values, centers, fields }) {
  const toRecord = (center) => Object.fromEntries(center.map((value, index) => [fields[index] ?? `x${index}`, value]));
  return center_values ?? centers.map(toRecord);
}
