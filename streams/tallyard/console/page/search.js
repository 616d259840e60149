// What the search box has found.

import { h } from "./dom.js";
import { badge, card, heading, note, table } from "./parts.js";
import { address, ask } from "./place.js";

const TARGETS = {
  node: (name) => ({ view: "node", name }),
  claim: (name) => ({ view: "claim", name }),
  role: (q) => ({ view: "roles", q }),
  label: (label) => ({ view: "nodes", label }),
};

export async function searchView({ place, pool, at, status }) {
  const { q } = place;
  const { matches } = q ? await ask("search", at ? { pool, at, q } : { q }) : { matches: [] };
  const rows = matches.map(({ pool, kind, name, detail }) => [
    h("a.match", { href: address({ ...TARGETS[kind](name), pool, at }) }, name),
    badge(kind),
    detail,
    status.pools.length > 1 && pool,
  ]);
  const columns = ["Name", "Kind", "Detail", status.pools.length > 1 ? "Pool" : ""];
  const nothing = q
    ? "Nothing has that in its name. A claim that has ended is found by the start of its name."
    : "Type a part of the name of a node, claim, role or label.";
  return {
    title: "Search",
    body: [heading(q && "Search", q ?? "Search"), card(null, rows.length ? table(columns, rows) : note(nothing))],
  };
}
