// DOM construction. User data enters the page only as text nodes.

import { formatInteger } from "./format.js";

export const $ = (selector) => document.querySelector(selector);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Build a table. A cell is a string or a node, and the first cell of each row is its header. */
export function createTable(headers, rows) {
  const createCell = (tag, content) => createElement(tag, {}, createElement("div", {}, content));
  const createRow = (cells) => createElement("tr", {}, ...cells.map((cell, index) => createCell(index ? "td" : "th", cell)));
  const headerRow = createElement("tr", {}, ...headers.map((header) => createCell("th", header)));
  return createElement("table", {}, createElement("thead", {}, headerRow), createElement("tbody", {}, ...rows.map(createRow)));
}

/** Replace the children of `selector` if they differ, which preserves text selection. Restores focus by id. */
export function setChildren(selector, ...children) {
  const [parent, replacement] = [$(selector), createElement("div", {}, ...children)];
  if (parent.innerHTML === replacement.innerHTML) return;
  const focusedId = parent.contains(document.activeElement) && document.activeElement.id;
  parent.replaceChildren(...replacement.childNodes);
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
}

/** Render the pager of a section. `page` is 1-based, and is stored in the view parameter `parameter`. */
export function renderPager(section, parameter, page, pageSize, total) {
  const pageCount = Math.max(1, Math.ceil(total / pageSize));
  const createButton = (label, target) => {
    const button = createElement("button", { id: `${parameter}-${label}`, disabled: target < 1 || target > pageCount }, label);
    Object.assign(button.dataset, { parameter, value: target });
    return button;
  };
  const range = `${formatInteger((page - 1) * pageSize + 1)}–${formatInteger(Math.min(total, page * pageSize))}`;
  const label = page > pageCount ? `Page ${page} is past the last page` : `${range} of ${formatInteger(total)}`;
  const children = [createButton("Previous", Math.min(page - 1, pageCount)), createButton("Next", page + 1), label];
  setChildren(`${section} nav`, ...(total ? children : []));
}
