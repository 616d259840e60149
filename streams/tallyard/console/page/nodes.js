// The map of nodes: a cell for each device.

import { cell, cellsOf, condition, freeOf, holdings, isBorrowed, runsOf, STATE_WORDS, tipOf } from "./cells.js";
import { roleColour, TIERS } from "./colours.js";
import { h, hideTip, showTip } from "./dom.js";
import { mosaic } from "./mosaic.js";
import { card, choices, filterBox, filtersInForce, heading, note, pager, swatch } from "./parts.js";
import { ask, toView, withFields } from "./place.js";
import { number } from "./words.js";

const NODES_A_PAGE = 10_000;
const MOST_CARDS = 120;
const FEW_CARDS = 16;
const ROLES_IN_LEGEND = 16;
const STATES = [
  [null, "All"], ["free", "With free devices"], ["revoked", "Revoking"], ["failed", "Failed"],
  ["drained", "Drained"],
];

export async function nodesView({ place, pool, at }) {
  const { q, label, role, state = null, offset } = place;
  const map = await ask("nodes", { pool, at, q, label, role, state, offset, limit: NODES_A_PAGE });
  const by = place.colour === "tier" ? "tier" : "role";
  const isDense = map.nodes.length > MOST_CARDS;
  const key = legend(map.nodes, by, isDense);
  const drawing = isDense ? mosaic(map.nodes, by) : { element: cards(map, by) };
  const shown = map.matching < map.total ? `${number(map.matching)} of ` : "";
  return {
    title: "Nodes",
    body: [
      heading(
        null,
        "Nodes",
        h("span.count", null, shown + number(map.total)),
        filtersInForce("role", "label"),
        filterBox("Part of a name, or a label"),
        choices("Show", "state", state, STATES),
        choices("Colour", "colour", by, [["role", "By role"], ["tier", "By tier"]]),
      ),
      card(null, map.matched === "label" && note(`Nodes with the label ${q.trim()}.`), key, drawing.element, pager(map.matching, NODES_A_PAGE)),
    ],
    paint: drawing.paint,
  };
}

function cards({ nodes, total }, by) {
  if (!nodes.length) return note(total ? "No node matches." : "No node is up.");
  const tiles = nodes.map((node) => {
    const says = [node.node, condition(node), ...holdings(node).map(([, text]) => text)];
    const flag = (node.drained && "drained") || (node.set_aside && "planned");
    return h(
      node.drained ? "a.tile.drained" : "a.tile",
      {
        href: toView("node", { name: node.node }),
        "aria-label": says.join("; "),
        onpointermove: (event) => showTip(event.clientX, event.clientY, tipOf(node, by)),
        onpointerleave: hideTip,
      },
      h("div.label", null, h("b", null, node.node), h("span", null, flag || freeOf(node))),
      cellsOf(node, by),
    );
  });
  return h(nodes.length > FEW_CARDS ? "div.tiles" : "div.tiles.large", null, tiles);
}

const tierSamples = (role) => ["firm", "lent"].map((tier) => cell({ state: "bound", role, tier }, "role"));

/** Only what is on the map; the roles that hold most come first. */
function legend(nodes, by, isDense) {
  const [sizes, states, tiers] = [new Map(), new Set(), new Set()];
  for (const node of nodes) {
    for (const run of runsOf(node)) {
      states.add(run.state);
      tiers.add(run.tier);
      if (run.role) sizes.set(run.role, (sizes.get(run.role) ?? 0) + run.count * (run.load ?? 1));
    }
  }
  const largest = [...sizes.keys()].sort((a, b) => sizes.get(b) - sizes.get(a));
  const roles = largest.slice(0, ROLES_IN_LEGEND).sort().map((role) => {
    const href = withFields({ role, offset: null });
    return h("a", { href, title: "Only the nodes it uses" }, swatch(roleColour(role)), role);
  });
  const key = (sample, text) => h("span", null, sample, text);
  const plain = (run, text) => key(cell(run, "role"), text);
  const unnamed = largest.length - roles.length;
  const holders = by === "tier"
    ? TIERS.filter((tier) => tiers.has(tier)).map((tier) => key(swatch(`var(--${tier})`), tier))
    : [roles, unnamed > 0 && key(null, `and ${number(unnamed)} more roles`)];
  // The canvas's cells are too small for marks, so there these two look like any bound device.
  const marked = Object.keys(STATE_WORDS).filter(
    (state) => states.has(state) && !(isDense && ["prebind", "revoked"].includes(state)),
  );
  const isLent = by === "role" && [...tiers].some((tier) => isBorrowed({ tier }));
  return h(
    "div.legend",
    null,
    holders,
    h(
      "span.legend.marks",
      null,
      isLent && key(tierSamples(largest[0]), "firm is solid, lent is faint"),
      marked.map((state) => plain({ state }, STATE_WORDS[state])),
      isDense && nodes.some((node) => node.drained) && key(h("i.cell.outline"), "drained"),
      nodes.some((node) => node.cpu) && key(h("i.cell.strip"), "CPU of a node with no device"),
    ),
  );
}
