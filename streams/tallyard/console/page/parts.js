// Pieces that several views are made of.

import { roleColour } from "./colours.js";
import { h } from "./dom.js";
import { here, slideTo, toView, withFields } from "./place.js";
import { clock, number, time } from "./words.js";

export const claimLink = (name) => h("a", { href: toView("claim", { name }) }, name);

export const nodeLink = (name) => h("a", { href: toView("node", { name }) }, name);

export const swatch = (colour) => h("i.swatch", { style: `--colour:${colour}` });

export const roleLink = (role) =>
  h("a.role", { href: toView("roles", { q: role }) }, swatch(roleColour(role)), role);

/** For our own words, such as a state or a tier, which have a style each. */
export const badge = (word, text = word) => h("span.badge", { "data-word": word }, text);

export const note = (...children) => h("p.note", null, children);

export const joined = (items) => items.flatMap((item, index) => (index ? [", ", item] : [item]));

export function heading(kind, title, ...rest) {
  return h("div.heading", null, h("h1", null, kind && h("small", null, kind, " "), title), rest);
}

export function card(title, ...children) {
  return h("section.card", null, title && h("h2", null, title), children);
}

/** A column whose title begins with `>` holds numbers. A row is a list of cells, or a `tr`. */
export function table(columns, rows) {
  const kind = (index) => (columns[index].startsWith(">") ? ".number" : "");
  const titles = columns.map((title, index) => h(`th${kind(index)}`, null, title.replace(/^>/, "")));
  const line = (row) => h("tr", null, row.map((cell, index) => h(`td${kind(index)}`, null, cell)));
  const body = h("tbody", null, rows.map(line));
  return h("div.scrolls", null, h("table", null, h("thead", null, h("tr", null, titles)), body));
}

/** Leaves out the pairs that have nothing to say. */
export function facts(pairs) {
  const said = pairs.filter(([, value]) => value && value.length !== 0);
  return h("dl", null, said.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]));
}

/** Links that set one field of the address; `options` pairs its values with their labels. */
export function choices(label, field, chosen, options) {
  const links = options.map(([value, text]) => {
    const href = withFields({ [field]: value, offset: null });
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
    oninput: (event) => slideTo(withFields({ q: event.target.value, offset: null, name: null })),
  });
}

/** The filters in force among `fields`, each a link that lifts it. */
export function filtersInForce(...fields) {
  const place = here();
  const chips = fields.filter((field) => place[field]).map((field) => {
    const href = withFields({ [field]: null, offset: null });
    return h("a.chip.on", { href, title: "Remove this filter" }, `${field}: ${place[field]} ×`);
  });
  return h("span.chips", null, chips);
}

export function pager(total, size) {
  const offset = Number(here().offset) || 0;
  if (total <= size && !offset) return null;
  const step = (to, text) => h("a", { href: withFields({ offset: to || null, name: null }) }, text);
  const last = Math.max(0, Math.ceil(total / size) - 1) * size;
  return h(
    "p.pager",
    null,
    offset > 0 && step(Math.min(last, Math.max(0, offset - size)), "‹ Previous"),
    offset < total &&
      h("span", null, `${number(offset + 1)}–${number(Math.min(total, offset + size))} of ${number(total)}`),
    offset + size < total && step(offset + size, "Next ›"),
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
