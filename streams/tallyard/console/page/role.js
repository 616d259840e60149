// One role: what it is promised, and its running and waiting claims.

import { h } from "./dom.js";
import { deviceNumbers } from "./node.js";
import {
  badge, card, claimLink, facts, filtersInForce, heading, joined, nodeLink, note, pager, prose, roleLink, table,
} from "./parts.js";
import { ask, Refusal, toView, withFilters } from "./place.js";
import { flattened, roughly } from "./roles.js";
import { duration, number, ranked, resources, sentence } from "./words.js";

const CLAIMS_A_PAGE = 50;
const USERS_LISTED = 24;

export async function roleView({ place, pool, at }) {
  const { name, user } = place;
  const page = (state) => ask("claims", { pool, at, role: name, user, state, offset: place[`${state}_offset`], limit: CLAIMS_A_PAGE });
  const [tree, running, waiting] = await Promise.all([ask("roles", { pool, at }), page("running"), page("waiting")]);
  const role = flattened(tree.roles).find((each) => each.role === name);
  if (!role) throw new Refusal(`no role ${name} is set or in use at round ${number(tree.round)}`);
  const warnings = tree.unmeetable.includes(name) ? tree.warnings : [];
  return {
    title: name,
    body: [
      heading("Role", name, filtersInForce("user"), h("a", { href: toView("nodes", { role: name }) }, "Its nodes")),
      h("div", null, warnings.map((warning) => h("p.notice", null, prose(sentence(warning))))),
      card(null, details(role, { ...running.by_user, ...waiting.by_user })),
      claimsCard("Running", "running", running),
      claimsCard("Waiting", "waiting", waiting),
    ],
  };
}

const userLink = (user) => h("a", { href: withFilters({ user }) }, user);

function details(role, byUser) {
  const users = Object.keys(byUser);
  const rough = (amounts) => ranked(Object.keys(amounts)).map((name) => roughly(name, amounts[name])).join(", ");
  return facts([
    ["Weight", number(role.weight)],
    ["Guarantee", resources(role.guarantee)],
    ["On nodes with", Object.entries(role.selector ?? {}).map(([key, values]) => `${key}=${[values].flat().join("|")}`).join(", ")],
    ["Limit", resources(role.limit)],
    ["Uses", resources(role.used) || "nothing"],
    ["Of it borrowed", resources(role.borrowed)],
    ["Lent to others", rough(role.lent)],
    ["Remembered use", rough(role.remembered)],
    ["Time limit", role.max_run_ms && duration(role.max_run_ms)],
    ["Waits for", resources(role.waiting)],
    ["Children", joined(role.children.map((child) => roleLink(child.role)))],
    ["Users", [...joined(users.slice(0, USERS_LISTED).map(userLink)), ...(users[USERS_LISTED] ? [", …"] : [])]],
  ]);
}

function claimsCard(title, state, { claims, matching, now }) {
  const isRunning = state === "running";
  const rows = claims.map((claim) => [
    claimLink(claim.claim),
    claim.user && userLink(claim.user),
    roleLink(claim.role),
    [claim.tier && badge(claim.tier), isRunning && claim.state !== "bound" && badge(claim.state)],
    resources(claim.resources),
    ...(isRunning ? [nodeLink(claim.node), deviceNumbers(claim.devices)] : []),
    duration(now - claim.since),
  ]);
  const columns = ["Claim", "User", "Role", "Tier", "Resources", ...(isRunning ? ["Node", "Devices", ">Has run"] : [">Has waited"])];
  return card(
    [title, h("small", null, number(matching))],
    rows.length ? table(columns, rows) : note(`No claim is ${state}.`),
    pager(matching, CLAIMS_A_PAGE, `${state}_offset`),
  );
}
