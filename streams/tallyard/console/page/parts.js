// Pieces that several views are made of.

import { roleColour } from "./colours.js";
import { h } from "./dom.js";
import { here, slideTo, toView, withFields, withFilters } from "./place.js";
import { clock, number, time, withPlainTimes } from "./words.js";

const NODES_NAMED = 3;

/** Too narrow for two columns. */
export const NARROW = matchMedia("(max-width: 1040px)");

/** A sentence of the server's, in which a field's name stands between backticks. */
export const prose = (text) =>
  withPlainTimes(text).split(/`([^`]+)`/).map((piece, index) => (index % 2 ? h("code", null, piece) : piece));

export const claimLink = (name) => h("a", { href: toView("claim", { name }) }, name);

export const nodeLink = (name) => h("a", { href: toView("node", { name }) }, name);

export const swatch = (colour) => h("i.swatch", { style: `--colour:${colour}` });

export const roleLink = (role) =>
  h("a.role", { href: toView("role", { name: role }) }, swatch(roleColour(role)), role);

/** For our own words, such as a state or a tier, which have a style each. */
export const badge = (word, text = word) => h("span.badge", { "data-word": word }, text);

export const note = (...children) => h("p.note", null, children);

export const joined = (items) => items.flatMap((item, index) => (index ? [", ", item] : [item]));

export function someNodes(nodes) {
  const more = nodes.length - NODES_NAMED;
  return [joined(nodes.slice(0, NODES_NAMED).map(nodeLink)), more > 0 && ` and ${number(more)} more`];
}

export function heading(kind, title, ...rest) {
  return h("div.heading", null, h("h1", null, kind && h("small", null, kind, " "), title), rest);
}

/** Each part has a box of its own, so one that comes or goes does not shift the others' focus. */
export function card(title, ...parts) {
  return h("section.card", null, title && h("h2", null, title), parts.map((part) => h("div", null, part)));
}

/** A column whose title begins with `>` holds numbers. A row is a list of cells. */
export function table(columns, rows) {
  const kind = (index) => (columns[index].startsWith(">") ? ".number" : "");
  const titles = columns.map((title, index) => h(`th${kind(index)}`, null, title.replace(/^>/, "")));
  // On a phone a row becomes a list, in which each cell stands beside its column's title.
  const td = (cell, index) =>
    h(`td${kind(index)}`, { "data-title": titles[index].textContent }, h("div", null, cell === "" ? null : cell));
  const line = (row) => h("tr", null, row.map(td));
  const body = h("tbody", null, rows.map(line));
  return h("div.scrolls", null, h("table.rows", null, h("thead", null, h("tr", null, titles)), body));
}

/** Leaves out the pairs that have nothing to say. */
export function facts(pairs) {
  const said = pairs.filter(([, value]) => value && value.length !== 0);
  return h("dl", null, said.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]));
}

/** Links that set one field of the address; `options` pairs its values with their labels. */
export function choices(label, field, chosen, options) {
  const links = options.map(([value, text]) => {
    const href = withFilters({ [field]: value });
    return h("a", { href, "aria-current": value === chosen && "true" }, text);
  });
  return h("div.choices", { role: "group", "aria-label": label }, links);
}

export function filterBox(placeholder) {
  return h("input.filter", {
    type: "search",
    value: here().q ?? "",
    placeholder,
    "aria-label": placeholder,
    maxlength: 512,
    oninput: (event) => slideTo(withFilters({ q: event.target.value })),
  });
}

/** The filters in force among `fields`, each a link that lifts it. */
export function filtersInForce(...fields) {
  const place = here();
  const chips = fields.filter((field) => place[field]).map((field) => {
    const href = withFilters({ [field]: null });
    return h("a.chip.on", { href, title: "Remove this filter" }, `${field}: ${place[field]} ×`);
  });
  return h("span.chips", null, chips);
}

/** Both links are always there, so the one in use keeps the focus on the first and last page. */
export function pager(total, size, field = "offset") {
  const offset = Number(here()[field]) || 0;
  if (total <= size && !offset) return null;
  const step = (text, leads, to) =>
    h("a", { href: leads && withFields({ [field]: to || null }), role: "link", tabindex: 0, "aria-disabled": !leads && "true" }, text);
  const last = Math.max(0, Math.ceil(total / size) - 1) * size;
  const shown = offset < total ? `${number(offset + 1)}–${number(Math.min(total, offset + size))}` : "None";
  return h(
    "p.pager",
    null,
    step("‹ Previous", offset > 0, Math.min(last, Math.max(0, offset - size))),
    h("span", null, `${shown} of ${number(total)}`),
    step("Next ›", offset + size < total, offset + size),
  );
}

/** A bar of `[class, amount]` parts, on a scale of `whole`. */
export function bar(whole, parts, ...marks) {
  const pieces = parts.map(([kind, size]) => h(`i.${kind}`, { style: `width:${share(size, whole)}` }));
  return h("div.bar", { "aria-hidden": "true" }, pieces, marks);
}

export const share = (size, whole) => `${Math.min(100, (100 * size) / (whole || 1)).toFixed(2)}%`;

/** When a step happened, as a link to this view at that round. */
export function whenLink({ round, time: ms }, text = clock(ms)) {
  const title = `Go back to round ${number(round)}, ${time(ms)}`;
  return h("a.when", { href: withFields({ at: round }), title }, text);
}
