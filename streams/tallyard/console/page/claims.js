// Waiting claims, and one claim with its explanation and history.

import { roleColour } from "./colours.js";
import { h } from "./dom.js";
import { deviceNumbers } from "./node.js";
import {
  badge, bar, card, claimLink, facts, filterBox, filtersInForce, heading, joined, NARROW, nodeLink,
  note, pager, prose, roleLink, swatch, table, whenLink,
} from "./parts.js";
import { ask, Refusal, toView, withFields } from "./place.js";
import { versionOf, whenReady } from "./slow.js";
import { ahead, count, duration, number, resources, sentence, time } from "./words.js";

const CLAIMS_A_PAGE = 25;
const STEPS_A_PAGE = 100;
const ROLES_LISTED = 12;
const MEMBERS_LISTED = 32;

export async function waitingView({ place, pool, at }) {
  const { q, role, offset } = place;
  const waiting = await ask("waiting", { pool, at, q, role, offset, limit: CLAIMS_A_PAGE });
  const names = waiting.claims.map((each) => each.claim.claim);
  // A claim that was chosen stays chosen, also once it waits no more.
  const name = place.name ?? names[0];
  const why = name && (await whyCard(pool, at, name));
  const isInList = NARROW.matches && names.includes(name);
  const shown = waiting.matching < waiting.total ? `${number(waiting.matching)} of ` : "";
  const byRole = Object.entries(waiting.by_role).sort((a, b) => b[1] - a[1]);
  const roles = byRole.slice(0, ROLES_LISTED).map(([role, claims]) => {
    const href = withFields({ role, offset: null, name: null });
    return h("a", { href }, swatch(roleColour(role)), `${role} (${number(claims)})`);
  });
  const rows = waiting.claims.map((each) => {
    const isChosen = each.claim.claim === name;
    return h("div", null, waiter(each, waiting.now, isChosen), isChosen && isInList && why);
  });
  return {
    title: "Waiting",
    body: [
      heading(
        null,
        "Waiting claims",
        h("span.count", null, shown + number(waiting.total)),
        h("span.note", null, "oldest first"),
        filtersInForce("role"),
        filterBox("Filter by name"),
      ),
      h(
        "div.columns.beside",
        null,
        card(
          null,
          h("div.legend", null, roles),
          rows.length ? rows : note(waiting.total ? "No claim matches." : "No claim is waiting."),
          pager(waiting.matching, CLAIMS_A_PAGE),
        ),
        !isInList && why,
      ),
    ],
    arrive: () => isInList && place.name && document.querySelector(".waiter[aria-current]").scrollIntoView(),
  };
}

async function whyCard(pool, at, name) {
  try {
    const why = await explain({ pool, at, name });
    const title = why.state === "waiting" ? ["Why ", claimLink(name), " waits"] : [claimLink(name), " waits no more ", badge(why.state)];
    return h("div.why", null, card(title, explanation(why)));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return h("div.why", null, card(name, note(prose(`${sentence(error.message)}.`))));
  }
}

/** At once without what takes long, and whole when that has come. */
async function explain(question) {
  const quick = await ask("explanation", { ...question, quick: true });
  const whole = whenReady("explanation", question, versionOf(quick));
  if (whole === undefined) return { ...quick, isEstimating: quick.state === "waiting" };
  if (whole?.state !== quick.state) return quick;
  return quick.state === "waiting" ? { ...quick, estimate: whole.estimate } : whole;
}

function when({ place, in_line: all, role_place: rolePlace, roles_in_line: roles, start, rests_on: restsOn }, now) {
  const among = roles > 1 ? `; its role is number ${number(rolePlace)} of the ${number(roles)} that wait` : "";
  return [
    h("h3", null, "When"),
    facts([
      ["Place in line", `${number(place)} of ${number(all)} in its role${among}`],
      ["Estimated start", start === null ? "not known" : ahead(start, now)],
    ]),
    note(prose(restsOn)),
  ];
}

function waiter({ claim, reason, detail }, now, isChosen) {
  return h(
    "a.waiter",
    { href: withFields({ name: claim.claim }), "aria-current": isChosen && "true" },
    h("div", null, h("b", null, claim.claim), badge(reason), h("span.age", null, duration(now - claim.since))),
    h("div", null, swatch(roleColour(claim.role)), `${claim.role} · ${resources(claim.resources) || "nothing"}`),
    h("div.note", null, prose(detail)),
  );
}

function explanation({ state, summary, nodes, tests, because, remedies, estimate, isEstimating, now }) {
  const list = (title, lines) =>
    lines.length > 0 && [h("h3", null, title), h("ul", null, lines.map((line) => h("li", null, prose(line))))];
  const rows = tests.map((test) => [
    number(test.nodes),
    bar(nodes, [[test.test === "fits" ? "scavenged" : "waiting", test.nodes]]),
    prose(test.says),
    [joined(test.examples.map(nodeLink)), test.nodes > test.examples.length && "…"],
  ]);
  return [
    h("p.summary", null, prose(summary)),
    rows.length > 0 && [
      h("h3", null, `${count(nodes, "node")}${state === "waiting" ? "" : " just before the bind"}, each under the first test that it fails`),
      table([">Nodes", "", "Test", "Such as"], rows),
    ],
    list("Why", because),
    list("What would change it", remedies),
    estimate && when(estimate, now),
    isEstimating && [h("h3", null, "When"), note("Working it out…")],
  ];
}

export async function claimView({ place, pool, at }) {
  const question = { pool, at, name: place.name };
  const [page, why] = await Promise.all([ask("claim", question), explain(question)]);
  const asked = page.live?.asked ?? page.steps.findLast((step) => step.what === "claim")?.message;
  const job = asked?.job;
  const isJob = job?.name === page.claim;
  const tasks = isJob && job.index !== undefined && h("a", { href: toView("jobs", { array: job.name }) }, "Its tasks");
  // A job or gang is explained, and described, by one of its claims.
  const of = (claim) => claim && claim !== page.claim && h("small", null, "of ", claimLink(claim));
  return {
    title: page.claim,
    body: [
      heading(isJob ? "Job" : "Claim", page.claim, badge(why.state), tasks),
      h("div", null, job && !page.live && ending(page.steps, isJob ? undefined : job.index)),
      h(
        "div.columns",
        null,
        card(["Explanation", of(why.claim)], explanation(why)),
        asked && card(["Details", of(page.live?.claim)], details(asked, page.live ?? {})),
      ),
      card(
        "History",
        page.trimmed && note("Earlier steps are not among the rounds that the console has."),
        page.steps.length > 0 && history(page.steps, page.claim, Number(place.offset) || 0),
        pager(page.steps.length, STEPS_A_PAGE),
      ),
    ],
  };
}

/** The outcome of a job or of one task, with the last words of the member that decided it. */
function ending(steps, index) {
  const life = steps.slice(steps.findLastIndex((step) => step.what === "claim") + 1);
  const end = life.findLast((step) => step.what === "job_end" && step.message.index === index);
  if (!end) return null;
  const { member } = end.message;
  const stderr = steps.findLast(({ message }) => message.outcome && message.claim === member)?.message.outcome.stderr;
  return card(
    "How it ended",
    h("p.summary", null, `${end.says}, at ${time(end.time)}.`),
    stderr && [note("The end of the standard error of ", claimLink(member), ":"), h("pre.tail", null, stderr)],
  );
}

/** As a shell would take it. */
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

function details(asked, { grant, revoke, ...live }) {
  const selector = Object.entries(asked.selector ?? {}).map(([key, values]) =>
    h("span.chip", null, `${key}=${[values].flat().join("|")}`),
  );
  const members = live.gang_members ?? [];
  const tier = grant?.tier ?? asked.tier;
  const structured = (grant?.allocations ?? []).flatMap((each) => each.devices ?? []);
  return facts([
    ["Asks for", resources(asked.resources ?? {})],
    ["Command", asked.command?.length > 0 && h("code", null, asked.command.map(quoted).join(" "))],
    ["Directory", asked.job?.directory],
    ["Role", roleLink(asked.role ?? "*")],
    ["User", asked.user],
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
    ["Time limit", live.max_run_ms && duration(live.max_run_ms)],
    ["Expected end", live.expected_end && ahead(live.expected_end.time, live.now)],
    ["Room is planned on", joined((live.set_aside ?? []).map(nodeLink))],
    ["Selector", selector.length > 0 && h("span.chips", null, selector)],
    ["Tolerates", (asked.tolerations ?? []).map((each) => each.key || "everything").join(", ")],
    ["Job", asked.job && claimLink(asked.job.name)],
    ["Framework", live.framework],
    ["Gang", asked.gang && `${asked.gang.name}, of ${number(asked.gang.size)}`],
    ["Members", [...joined(members.slice(0, MEMBERS_LISTED).map(claimLink)), ...(members[MEMBERS_LISTED] ? [", …"] : [])]],
    ["Arrived", live.arrived !== undefined && time(live.arrived)],
  ]);
}

function history(steps, name, offset) {
  const rows = steps.slice(offset, offset + STEPS_A_PAGE).map((step, row) => {
    const index = offset + row;
    const { claim, node, for: gainer, outcome } = step.message;
    const other = step.what === "gains" ? claim : gainer;
    const member = step.what !== "gains" && claim !== name && claim;
    const gap = index && step.time - steps[index - 1].time;
    return [
      whenLink(step, time(step.time)),
      gap ? duration(gap) : "",
      badge(step.what),
      h("div", null, prose(step.says), outcome?.stderr && h("pre.tail", null, outcome.stderr)),
      joined([member && claimLink(member), node && nodeLink(node), other && claimLink(other)].filter(Boolean)),
    ];
  });
  return table(["When", "After", "What", "Detail", "See"], rows);
}
