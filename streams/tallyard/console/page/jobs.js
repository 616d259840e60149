// Jobs: how each user's have ended, those that run and wait, and the latest to end.

import { h } from "./dom.js";
import {
  badge, card, choices, claimLink, filterBox, filtersInForce, heading, note, pager, roleLink, someNodes, table,
} from "./parts.js";
import { ask, toView, withFilters } from "./place.js";
import { count, duration, number, resources, sentence, time } from "./words.js";

const JOBS_A_PAGE = 25;
const PERIODS = new Map([["1h", 3_600_000], ["24h", 86_400_000], ["7d", 604_800_000]]);
const STATES = {
  running: "running",
  waiting: "waiting",
  succeeded: "succeeded",
  failed: "failed",
  not_started: "could not start",
  time_limit: "timed out",
  cancelled: "cancelled",
  revoked: "revoked",
  node_lost: "lost a node",
  dependency_failed: "never ran",
};

export async function jobsView({ place, pool, at, totals }) {
  const { user, state, q, array, live_offset, ended_offset } = place;
  const length = PERIODS.get(place.window);
  const since = length && `+${Math.max(0, totals.now - length)}ms`;
  const found = await ask("jobs", { pool, at, user, state, q, array, since, live_offset, ended_offset, limit: JOBS_A_PAGE });
  const periods = [...[...PERIODS.keys()].map((name) => [name, name]), [null, "All"]];
  const isLive = ["running", "waiting"].includes(state);
  const others = ["Only jobs are listed here. Other claims are under ", h("a", { href: toView("roles") }, "their roles"), "."];
  const list = (title, matching, field, rows) =>
    card([title, h("small", null, number(matching))], matching ? rows : note("None."), pager(matching, JOBS_A_PAGE, field));
  return {
    title: "Jobs",
    body: [
      heading(
        null,
        "Jobs",
        h("span.note", null, "live, or ended within"),
        choices("Ended within", "window", length ? place.window : null, periods),
        filtersInForce("user", "state", "array"),
        filterBox("Filter by name"),
      ),
      h("div", null, !found.live_matching && totals.placed + totals.waiting > 0 && note(others)),
      byUser(found, array),
      (!state || isLive) && list("Running and waiting", found.live_matching, "live_offset", liveTable(found)),
      !isLive && list(array ? "Ended tasks" : "Ended", found.ended_matching, "ended_offset", endedTable(found)),
    ],
  };
}

const narrowed = (fields, ...text) => h("a", { href: withFilters(fields) }, text);

const userLink = (user) => user && narrowed({ user }, user);

const tasksLink = (array, state, text) => narrowed({ array, state, user: null, q: null }, text);

function byUser({ by_user: users, users: all }, array) {
  const states = Object.keys(STATES).filter((state) => users.some(({ jobs }) => jobs[state]));
  const rows = users.map(({ user, jobs }) => [
    user === null ? h("span.note", null, "no user") : narrowed({ user, state: null }, user),
    ...states.map((state) => jobs[state] && (user === null ? number(jobs[state]) : narrowed({ user, state }, number(jobs[state])))),
  ]);
  const columns = ["User", ...states.map((state) => `>${sentence(STATES[state])}`)];
  return card(
    ["By user", h("small", null, array ? "tasks that have ended" : "an array counts as one job")],
    states.length ? table(columns, rows) : note("No job matches. ", h("code", null, "tallyard run"), " submits one."),
    all > users.length && note(`These ${number(users.length)} of ${count(all, "user")} have the most jobs.`),
  );
}

function liveTable({ live, now }) {
  const rows = live.map((job) => [
    claimLink(job.job),
    userLink(job.user),
    roleLink(job.role),
    [badge(job.state), job.tasks && taskCounts(job)],
    `${job.members > 1 ? `${number(job.members)} × ` : ""}${resources(job.resources) || "nothing"}`,
    someNodes(job.nodes),
    job.restarts ? number(job.restarts) : "",
    duration(now - job.since),
  ]);
  return table(["Job", "User", "Role", "State", "Asks for", "Nodes", ">Restarts", ">For"], rows);
}

function taskCounts({ job, tasks }) {
  const parts = Object.keys(STATES).filter((state) => tasks[state]).map((state) => `${number(tasks[state])} ${STATES[state]}`);
  return h("div", null, tasksLink(job, null, `tasks: ${parts.join(", ")}`));
}

function endedTable({ ended }) {
  const rows = ended.map((job) => [
    [claimLink(job.job), job.tasks > 0 && h("div", null, tasksLink(job.job, null, count(job.tasks, "task")))],
    userLink(job.user),
    job.role && roleLink(job.role),
    [badge(job.state, STATES[job.state]), cause(job.says)],
    someNodes(job.nodes),
    job.restarts ? number(job.restarts) : "",
    job.started === null ? "" : duration(job.ended - job.started),
    h("span.when", null, time(job.ended)),
  ]);
  return table(["Job", "User", "Role", "Outcome", "Nodes", ">Restarts", ">Ran for", "Ended"], rows);
}

/** The badge has said the rest of `failed (status 3)`. */
const cause = (says) => says.match(/\((.*)\)$/s)?.[1].replace(/^/, " ");
