// One node: its link graph, its resources and its claims.

import { h } from "./dom.js";
import { linkGraph, linkMatrix } from "./links.js";
import { windowWords } from "./outlook.js";
import { badge, bar, card, claimLink, facts, heading, joined, note, pager, prose, roleLink, table } from "./parts.js";
import { ask, toView } from "./place.js";
import { amount, duration, ranges, ranked, resources, shortName } from "./words.js";

const CLAIMS_A_PAGE = 200;

export async function nodeView({ place, pool, at }) {
  const node = await ask("node", { pool, at, name: place.name });
  const graphs = node.banks
    .filter((bank) => bank.devices.length)
    .map((bank) => card(bank.resource, linkGraph(bank), linkMatrix(bank)));
  const offset = Number(place.offset) || 0;
  return {
    title: node.node,
    body: [
      heading("Node", node.node, node.drained && badge("drained")),
      h(
        "div.columns",
        null,
        graphs.length > 0 && h("div", null, graphs),
        h("div", null, card("Resources", resourceTable(node)), card("Details", details(node))),
      ),
      card(
        "Claims",
        claimTable(node, node.claims.slice(offset, offset + CLAIMS_A_PAGE)),
        pager(node.claims.length, CLAIMS_A_PAGE),
      ),
      node.structured_devices.length > 0 && card("Structured devices", structuredTable(node)),
    ],
  };
}

function resourceTable(node) {
  const byName = new Map(node.resources.map((use) => [use.resource, use]));
  const optional = [["used", "Used"], ["offered", "Offered"], ["scavenged_bound", "Scavenged"]];
  const columns = [
    ["physical", "Total"], ["bound", "Bound"], ["lent", "Of it lent"], ["free", "Free"],
    ...optional.filter(([field]) => node.resources.some((use) => use[field])),
  ];
  const rows = ranked(byName.keys()).map((name) => {
    const use = byName.get(name);
    return [
      h("span", { title: name }, shortName(name)),
      bar(use.physical, [["firm", use.bound - use.lent], ["lent", use.lent]]),
      ...columns.map(([field]) => (use[field] === null ? "–" : amount(name, use[field]))),
    ];
  });
  return table(["Resource", "", ...columns.map(([, title]) => `>${title}`)], rows);
}

function details(node) {
  const labels = Object.entries(node.labels).map(([key, value]) => {
    const label = `${key}=${value}`;
    return h("a.chip", { href: toView("nodes", { label }), title: "Nodes with this label" }, label);
  });
  const taints = node.taints.map(({ key, value, effect }) =>
    h("span.chip", null, key + (value ? `=${value}` : "") + (effect ? `:${effect}` : "")),
  );
  const reserved = Object.entries(node.reservations).map(([role, held]) =>
    h("div", null, roleLink(role), ": ", resources(held)),
  );
  const supply = node.resources.filter((use) => use.scavenged_supply);
  const amounts = resources(Object.fromEntries(supply.map((use) => [use.resource, use.scavenged_supply])));
  const heldFor = new Set(node.banks.flatMap((bank) => bank.devices.flatMap((each) => each.held_for)));
  const failed = node.banks.flatMap(({ resource, devices }) =>
    devices.filter((each) => !each.healthy).map((each) => `${shortName(resource)} #${each.number}`),
  );
  return facts([
    ["Labels", labels.length ? h("span.chips", null, labels) : "none"],
    ["Taints", taints.length > 0 && h("span.chips", null, taints)],
    ["Failed devices", failed.join(", ")],
    ["Reserved", reserved],
    ["Windows", node.windows.map((each) => h("div", null, h("b", null, each.window), ": ", windowWords(each)))],
    ["Room planned for", node.set_aside_for && claimLink(node.set_aside_for)],
    ["Devices held for", joined([...heldFor].map(claimLink))],
    ["Free ports", node.ports.length > 0 && (ranges(node.free_ports) || "none")],
    ["Open offers", node.offers.join(", ")],
    ["Scavenged supply", node.estimator !== "none" && prose(`${amounts || "none"}; ${node.supply_source}`)],
    ["Last usage report", node.reported !== null && `${duration(node.now - node.reported)} ago`],
  ]);
}

export function deviceNumbers(devices) {
  const banks = Object.entries(devices ?? {});
  return banks.map(([name, numbers]) => `${shortName(name)} #${ranges(runsOf(numbers))}`).join("; ");
}

function runsOf(numbers) {
  const runs = [];
  for (const each of numbers.toSorted((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === each - 1) runs.at(-1)[1] = each;
    else runs.push([each, each]);
  }
  return runs;
}

function claimTable(node, claims) {
  if (!node.claims.length) return note("No claim is on this node.");
  const rows = claims.map((claim) => [
    claimLink(claim.claim),
    roleLink(claim.role),
    badge(claim.tier),
    [badge(claim.state), resources(claim.throttled_to) && badge("throttle", "throttled")],
    deviceNumbers(claim.devices),
    resources(claim.resources),
    duration(node.now - claim.since),
  ]);
  return table(["Claim", "Role", "Tier", "State", "Devices", "Resources", ">For"], rows);
}

function structuredTable(node) {
  const rows = node.structured_devices.map((each) => [
    each.driver, each.device_pool, each.device, each.device_claims.join(", ") || "free",
  ]);
  return table(["Driver", "Device pool", "Device", "Device claims"], rows);
}
