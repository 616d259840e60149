// Waiting claims, and one claim with its explanation and history.

import { roleColour } from "./colours.js";
import { h } from "./dom.js";
import { deviceNumbers } from "./node.js";
import {
  badge, bar, card, claimLink, facts, filterBox, filtersInForce, heading, joined, nodeLink, note,
  pager, roleLink, swatch, table, whenLink,
} from "./parts.js";
import { ask, withFields } from "./place.js";
import { count, duration, number, resources, time } from "./words.js";

const CLAIMS_A_PAGE = 25;
const ROLES_LISTED = 12;
const MEMBERS_LISTED = 32;

export async function waitingView({ place, pool, at }) {
  const { q, role, offset } = place;
  const waiting = await ask("waiting", { pool, at, q, role, offset, limit: CLAIMS_A_PAGE });
  const names = waiting.claims.map((each) => each.claim.claim);
  const name = names.includes(place.name) ? place.name : names[0];
  // Asked for at the list's round, a live answer would need a ledger of the past.
  const why = name && (await ask("explanation", { pool, at, name }));
  const shown = waiting.matching < waiting.total ? `${number(waiting.matching)} of ` : "";
  const byRole = Object.entries(waiting.by_role).sort((a, b) => b[1] - a[1]);
  const roles = byRole.slice(0, ROLES_LISTED).map(([role, claims]) => {
    const href = withFields({ role, offset: null, name: null });
    return h("a", { href }, swatch(roleColour(role)), `${role} (${number(claims)})`);
  });
  const rows = waiting.claims.map((each) => waiter(each, waiting.now, each.claim.claim === name));
  return {
    title: "Waiting",
    body: [
      heading(
        null,
        "Waiting claims",
        h("span.count", null, shown + number(waiting.total)),
        filtersInForce("role"),
        filterBox("Filter by name"),
      ),
      h(
        "div.columns",
        null,
        card(
          null,
          h("div.legend", null, roles),
          rows.length ? rows : note(waiting.total ? "No claim matches." : "No claim is waiting."),
          pager(waiting.matching, CLAIMS_A_PAGE),
        ),
        why && h("div.sticky", null, card(["Why ", claimLink(name), " waits"], explanation(why))),
      ),
    ],
  };
}

function waiter({ claim, reason, detail }, now, isChosen) {
  return h(
    "a.waiter",
    { href: withFields({ name: claim.claim }), "aria-current": isChosen && "true" },
    h("div", null, h("b", null, claim.claim), badge(reason), h("span.age", null, duration(now - claim.since))),
    h("div", null, swatch(roleColour(claim.role)), `${claim.role} · ${resources(claim.resources) || "nothing"}`),
    h("div.note", null, detail),
  );
}

function explanation({ summary, nodes, tests, because, remedies }) {
  const list = (title, lines) =>
    lines.length > 0 && [h("h3", null, title), h("ul", null, lines.map((line) => h("li", null, line)))];
  const rows = tests.map((test) => [
    number(test.nodes),
    bar(nodes, [[test.test === "fits" ? "scavenged" : "waiting", test.nodes]]),
    test.says,
    [joined(test.examples.map(nodeLink)), test.nodes > test.examples.length && "…"],
  ]);
  return [
    h("p.summary", null, summary),
    rows.length > 0 && [
      h("h3", null, `${count(nodes, "node")}, each under the first test that it fails`),
      table([">Nodes", "", "Test", "Such as"], rows),
    ],
    list("Why", because),
    list("What would change it", remedies),
  ];
}

export async function claimView({ place, pool, at }) {
  const question = { pool, at, name: place.name };
  const [page, why] = await Promise.all([ask("claim", question), ask("explanation", question)]);
  const asked = page.live?.asked ?? page.steps.findLast((step) => step.what === "claim")?.message;
  return {
    title: page.claim,
    body: [
      heading("Claim", page.claim, badge(why.state)),
      h(
        "div.columns",
        null,
        card("Explanation", explanation(why)),
        asked && card("Details", details(asked, page.live ?? {})),
      ),
      card(
        "History",
        page.trimmed && note("Earlier steps are not among the rounds that the console has."),
        page.steps.length > 0 && history(page.steps),
      ),
    ],
  };
}

function details(asked, { grant, revoke, ...live }) {
  const selector = Object.entries(asked.selector ?? {}).map(([key, values]) =>
    h("span.chip", null, `${key}=${[values].flat().join("|")}`),
  );
  const members = live.gang_members ?? [];
  const tier = grant?.tier ?? asked.tier;
  const structured = (grant?.allocations ?? []).flatMap((each) => each.devices ?? []);
  return facts([
    ["Asks for", resources(asked.resources ?? {})],
    ["Role", roleLink(asked.role ?? "*")],
    ["Tier", tier && badge(tier)],
    ["Priority", asked.priority && number(asked.priority)],
    ["Node", grant && nodeLink(grant.node)],
    ["Devices", deviceNumbers(grant?.devices) || structured.map((each) => each.device).join(", ")],
    ["Basis", grant?.basis],
    ["Scavenged", resources(grant?.scavenged ?? {})],
    ["Last used", resources(live.used ?? {})],
    ["Throttled to", resources(live.throttled_to ?? {})],
    ["Revoked for", revoke?.for && claimLink(revoke.for)],
    ["Deadline", revoke && time(revoke.deadline)],
    ["Room is held on", live.held_on && nodeLink(live.held_on)],
    ["Nodes set aside", joined((live.set_aside ?? []).map(nodeLink))],
    ["Selector", selector.length > 0 && h("span.chips", null, selector)],
    ["Tolerates", (asked.tolerations ?? []).map((each) => each.key || "everything").join(", ")],
    ["Framework", live.framework],
    ["Gang", asked.gang && `${asked.gang.name}, of ${number(asked.gang.size)}`],
    ["Members", [...joined(members.slice(0, MEMBERS_LISTED).map(claimLink)), ...(members[MEMBERS_LISTED] ? [", …"] : [])]],
    ["Arrived", live.arrived !== undefined && time(live.arrived)],
  ]);
}

function history(steps) {
  const rows = steps.map((step, index) => {
    const { claim, node, for: gainer } = step.message;
    const other = step.what === "gains" ? claim : gainer;
    const gap = index && step.time - steps[index - 1].time;
    return [
      whenLink(step, time(step.time)),
      gap ? duration(gap) : "",
      badge(step.what),
      step.says,
      joined([node && nodeLink(node), other && claimLink(other)].filter(Boolean)),
    ];
  });
  return table(["When", "After", "What", "Detail", "See"], rows);
}
