// A node's devices on a ring, with the links between them and who holds each.

import { isBorrowed } from "./cells.js";
import { roleColour } from "./colours.js";
import { h, svg } from "./dom.js";
import { note } from "./parts.js";
import { toView } from "./place.js";
import { number } from "./words.js";

const [WIDTH, HEIGHT, RADIUS] = [620, 420, 160];
const MOST_LINES = 600;
const MOST_NAMED = 32;
const LONGEST_NAME = 17;

export function linkGraph(bank) {
  const { devices } = bank;
  const size = Math.min(18, (2.6 * RADIUS) / devices.length);
  const kinds = linkKinds(bank);
  const point = (index, radius = RADIUS) => {
    const angle = (2 * Math.PI * (index + 0.5)) / devices.length;
    return [WIDTH / 2 + radius * Math.sin(angle), HEIGHT / 2 - radius * Math.cos(angle)];
  };
  const lines = kinds.filter((kind) => kind.width).reverse().flatMap(({ name, width, pairs }) =>
    pairs.map(([a, b]) => {
      const both = devices[a].holders.find(({ claim }) =>
        devices[b].holders.some((other) => other.claim === claim),
      );
      // Bent towards the middle, so that a line does not run under the devices between its ends.
      const [from, to] = [point(a), point(b)];
      const apart = Math.min(Math.abs(a - b), devices.length - Math.abs(a - b));
      const pull = apart === 1 ? 1 : 0.6;
      const bend = [WIDTH / 2, HEIGHT / 2].map((mid, n) => mid + ((from[n] + to[n]) / 2 - mid) * pull);
      return svg(
        "path",
        {
          class: both ? "link inside" : "link",
          d: `M${from}Q${bend} ${to}`,
          style: `stroke-width:${width}${both ? `;stroke:${roleColour(both.role)}` : ""}`,
        },
        svg("title", null, `${a} – ${b}: ${name}`),
      );
    }),
  );
  const spots = devices.map((device, index) =>
    spot(device, point(index), size, devices.length <= MOST_NAMED && point(index, RADIUS + size + 8)),
  );
  const label = `Links between the ${devices.length} devices of ${bank.resource}`;
  const frame = { class: "graph", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "group", "aria-label": label };
  return [svg("svg", frame, lines, spots), kinds.length ? key(kinds) : note("The node reports no links.")];
}

/** Strongest first. The weakest joins all that the others do not, so it gets no `width`. */
function linkKinds({ links, link_names: names }) {
  const byWeight = new Map();
  links?.forEach((row, a) =>
    row.slice(0, a).forEach((weight, b) => {
      const name = names?.[a][b] ?? `weight ${number(weight)}`;
      if (!byWeight.has(weight)) byWeight.set(weight, { weight, name, pairs: [] });
      byWeight.get(weight).pairs.push([b, a]);
    }),
  );
  const kinds = [...byWeight.values()].sort((a, b) => b.weight - a.weight);
  let lines = 0;
  return kinds.map((kind, rank) => {
    lines += kind.pairs.length;
    // In `topo -m` text these lead through the host: they are no link between the two cards.
    const isFaint = /^(SYS|NODE)$/.test(kind.name) || (rank > 0 && rank === kinds.length - 1);
    const width = kinds.length === 1 ? 1.2 : Math.max(1, 5.5 / 2.2 ** rank);
    return { ...kind, width: isFaint || lines > MOST_LINES ? 0 : width };
  });
}

function key(kinds) {
  const drawn = kinds.filter((kind) => kind.width);
  const rest = kinds.filter((kind) => !kind.width).map((kind) => kind.name);
  const lines = drawn.slice(0, 6).map(({ name, width }) =>
    h("span", null, h("i.line", { style: `height:${width}px` }), name),
  );
  const others = rest.length > 3 ? `${rest[0]} and weaker` : rest.join(", ");
  return h(
    "div.legend",
    null,
    lines,
    rest.length > 0 && h("span", null, `not drawn: ${others}`),
    drawn.length > 0 && h("span", null, "a coloured link is inside one claim"),
  );
}

function spot(device, [x, y], size, labelAt) {
  const [holder] = [...device.holders].sort((a, b) => b.share - a.share);
  const idle = device.held_for.length ? "held" : "free";
  const state = device.healthy ? (holder?.state ?? idle) : "failed";
  const who = device.holders.map(({ claim, role, tier, state, share }) =>
    [claim, role, tier, state, share < 1 && `${share} of it`].filter(Boolean).join(", "),
  );
  const where = [`Device ${device.number}`, device.name, device.numa !== null && `NUMA ${device.numa}`];
  const says = [where.filter(Boolean).join(", "), ...(holder && device.healthy ? [] : [state]), ...who];
  const letters = [...(device.healthy && holder ? holder.claim : state)];
  // Names of one job differ at the end.
  const cut = [...letters.slice(0, 7), "…", ...letters.slice(8 - LONGEST_NAME)];
  const more = device.holders.length > 1 ? ` +${device.holders.length - 1}` : "";
  const name = (letters.length > LONGEST_NAME ? cut : letters).join("") + more;
  return svg(
    holder ? "a" : "g",
    {
      href: holder && toView("claim", { name: holder.claim }),
      class: `spot ${state}${holder && isBorrowed(holder) ? " pale" : ""}`,
      style: holder && device.healthy && `--colour:${roleColour(holder.role)}`,
    },
    svg("title", null, says.join("\n")),
    svg("circle", { cx: x, cy: y, r: size }),
    size > 8 && svg("text", { class: "digit", x, y }, String(device.number)),
    labelAt &&
      svg("text", { x: labelAt[0], y: labelAt[1], "text-anchor": x < WIDTH / 2 ? "end" : "start" }, name),
  );
}

export function linkMatrix({ links, link_names: names }) {
  if (!links || links.length > MOST_NAMED) return null;
  const head = h("tr", null, h("td"), links.map((_, b) => h("th", null, String(b))));
  const rows = links.map((row, a) =>
    h("tr", null, h("th", null, String(a)), row.map((weight, b) =>
      h("td", null, a === b ? "" : (names?.[a][b] ?? number(weight))),
    )),
  );
  const matrix = h("div.scrolls", null, h("table.matrix", null, h("tbody", null, head, rows)));
  return h("details", null, h("summary", null, "All links, as a table"), matrix);
}
