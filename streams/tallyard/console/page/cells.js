// How a device looks, on the map's cards, in its tooltips and in its legend.

import { roleColour } from "./colours.js";
import { h } from "./dom.js";
import { count, number, percent, shortName } from "./words.js";

export const STATE_WORDS = {
  free: "free",
  prebind: "in prebind",
  revoked: "being revoked",
  held: "held for a waiting claim",
  taken: "taken from another node",
  failed: "failed",
};

export const isBorrowed = ({ tier }) => tier === "lent" || tier === "scavenged";

/** `by` is `role` or `tier`. By role, what could be revoked is the paler. */
export function cell(run, by, width) {
  const { state, role, tier, load = 1 } = run;
  const styles = [
    role && `--colour:${by === "tier" ? `var(--${tier})` : roleColour(role)}`,
    load < 1 && !width && `--load:${load * 100}%`,
    width && `flex:0 0 ${width * 100}%`,
  ];
  const pale = by !== "tier" && isBorrowed(run) ? ".pale" : "";
  return h(`i.cell.${state}${pale}`, { style: styles.filter(Boolean).join(";") || null });
}

export function cellsOf(node, by) {
  if (node.cpu) return h("div.cpu", null, node.cpu.map((run) => cell(run, by, run.load)));
  return Object.values(node.devices).map((runs) =>
    h("div.cells", null, runs.map((run) => Array.from({ length: run.count }, () => cell(run, by)))),
  );
}

export const runsOf = (node) => node.cpu ?? Object.values(node.devices).flat();

export function freeOf(node) {
  if (node.cpu) return `${percent(node.cpu.reduce((sum, run) => sum + run.load, 0), 1)} cpu`;
  const free = runsOf(node).reduce((sum, run) => sum + (run.state === "free" ? run.count : 0), 0);
  return free ? `${number(free)} free` : "full";
}

/** `[run, sentence]` for each distinct look on a node. */
export function holdings(node) {
  const found = new Map();
  for (const [resource, runs] of node.cpu ? [["cpu", node.cpu]] : Object.entries(node.devices)) {
    for (const run of runs) {
      const says = [run.role, run.tier, STATE_WORDS[run.state]].filter(Boolean).join(", ");
      const key = `${shortName(resource)}: ${says}`;
      found.set(key, [run, (found.get(key)?.[1] ?? 0) + run.count * (run.load ?? 1)]);
    }
  }
  return [...found].map(([key, [run, size]]) => [
    { ...run, load: 1 },
    `${node.cpu ? percent(size, 1) : number(size)} ${key}`,
  ]);
}

export function condition(node) {
  const flags = [node.drained && "drained", node.set_aside && "has room planned for a claim that has waited long"];
  return [count(node.claims, "claim"), ...flags].filter(Boolean).join(", ");
}

export function tipOf(node, by) {
  return [
    h("strong", null, node.node),
    h("div.note", null, condition(node)),
    holdings(node).map(([run, says]) => h("div", null, cell(run, by), says)),
  ];
}
