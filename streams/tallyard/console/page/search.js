// What the search box has found.

import { h } from "./dom.js";
import { badge, card, filtersInForce, heading, note, pager, table } from "./parts.js";
import { address, ask, withFields } from "./place.js";
import { count, number } from "./words.js";

const MATCHES_A_PAGE = 50;

const TARGETS = {
  node: (name) => ({ view: "node", name }),
  claim: (name) => ({ view: "claim", name }),
  role: (name) => ({ view: "role", name }),
  label: (label) => ({ view: "nodes", label }),
};

export async function searchView({ place, pool, at, status }) {
  const { q, kind, offset } = place;
  const question = { q, ...(at && { pool, at }), ...(kind && { kind, offset, limit: MATCHES_A_PAGE }) };
  const { matches, totals } = q ? await ask("search", question) : { matches: [], totals: {} };
  const rows = matches.map(({ pool, kind, name, detail }) => [
    h("a.match", { href: address({ ...TARGETS[kind](name), pool, at }) }, name),
    badge(kind),
    detail,
    status.pools.length > 1 && pool,
  ]);
  const columns = ["Name", "Kind", "Detail", status.pools.length > 1 ? "Pool" : ""];
  const nothing = q
    ? "Nothing has that in its name."
    : "Type a part of the name of a node, claim, role or label.";
  const total = Object.values(totals).reduce((sum, each) => sum + each, 0);
  return {
    title: "Search",
    body: [
      heading(q && "Search", q ?? "Search", q && h("span.count", null, number(total)), filtersInForce("kind")),
      card(
        null,
        !kind && Object.entries(totals).map(([kind, total]) => more(kind, total, matches)),
        rows.length ? table(columns, rows) : note(nothing),
        kind && pager(total, MATCHES_A_PAGE),
      ),
    ],
  };
}

function more(kind, total, matches) {
  const shown = matches.filter((match) => match.kind === kind).length;
  const all = h("a", { href: withFields({ kind }) }, `Show all ${count(total, kind)}`);
  return shown < total && h("p.more", null, `${number(shown)} of ${count(total, kind)} are shown. `, all);
}
