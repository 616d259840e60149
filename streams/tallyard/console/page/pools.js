// Every pool at a glance, and one pool's overview.

import { chartKey, useChart, waitingChart } from "./chart.js";
import { h } from "./dom.js";
import { badge, card, choices, claimLink, heading, note, pager, prose, table, whenLink } from "./parts.js";
import { address, ask, Refusal, toView } from "./place.js";
import { amount, count, number, part, percent, ranked, shortName } from "./words.js";

const POOLS_A_PAGE = 12;
const MOST_CHARTS = 8;
const WINDOWS = new Map([["15m", 900_000], ["1h", 3_600_000], ["24h", 86_400_000]]);

const bound = (sample, name) => part(sample.firm, name) + part(sample.lent, name);

const resourcesOf = (use) => ranked(use.samples.flatMap((sample) => Object.keys(sample.capacity)));

function usedOf(sample, name) {
  const whole = part(sample.capacity, name);
  return `${amount(name, bound(sample, name))} of ${amount(name, whole)}`;
}

/** Without it, a chart that rises above the capacity would have no explanation. */
function scavengedOf(sample, name) {
  const scavenged = part(sample.scavenged, name);
  return scavenged ? `; ${amount(name, scavenged)} of that scavenged` : "";
}

export async function poolsView({ place, status, totals }) {
  const offset = Number(place.offset) || 0;
  const shown = status.pools.slice(offset, offset + POOLS_A_PAGE);
  const cards = await Promise.all(shown.map(({ pool }) => poolCard(pool, place.at && totals)));
  return {
    title: "Pools",
    body: [
      heading(null, "Pools", h("span.count", null, number(status.pools.length)), chartKey()),
      h("div.grid", null, cards),
      pager(status.pools.length, POOLS_A_PAGE),
    ],
  };
}

/** Pools count their own rounds, so a past moment carries over to the others by its time. */
async function poolCard(pool, past) {
  const use = await ask("use", { pool, points: 120 });
  let then = use.samples.at(-1);
  try {
    if (past) then = past.pool === pool ? past : await ask("totals", { pool, at: `+${past.time}ms` });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return card(pool, note("The console has no round of this pool by then."));
  }
  const href = address({ view: "overview", pool, at: past && then.round });
  const [main] = resourcesOf(use);
  const counts = [count(then.nodes, "node"), `${number(then.placed)} placed`];
  return card(
    [h("a", { href }, pool), main && h("small", null, `${usedOf(then, main)} ${shortName(main)}${scavengedOf(then, main)}`)],
    main ? useChart(use, main, { cursor: past && then }) : note("It has had no nodes."),
    note([...counts, `${number(then.waiting)} waiting`].join(" · ")),
  );
}

export async function overview({ place, pool, at, totals }) {
  const length = WINDOWS.get(place.window);
  const since = length && Math.max(0, totals.now - length);
  const [use, decisions] = await Promise.all([
    ask("use", length ? { pool, at, since: `+${since}ms`, points: 300 } : { pool, points: 300 }),
    ask("decisions", { pool, at, limit: 12 }),
  ]);
  const options = { since, cursor: at && !length && totals };
  const [main, ...others] = resourcesOf(use);
  const useCard = (name, ticks) =>
    card(
      [name, h("small", null, `${usedOf(totals, name)} bound${scavengedOf(totals, name)}`)],
      useChart(use, name, { ...options, ticks }),
    );
  const windows = [...[...WINDOWS.keys()].map((name) => [name, name]), [null, "All"]];
  return {
    title: "Overview",
    body: [
      heading("Pool", pool, chartKey(), choices("Period", "window", length ? place.window : null, windows)),
      h("div.figures", null, figures(totals, main)),
      h("div.tall", null, main ? useCard(main, 9) : card(null, note("The pool has had no nodes."))),
      h(
        "div.grid",
        null,
        others.slice(0, MOST_CHARTS).map((name) => useCard(name)),
        card(["Waiting claims", h("small", null, number(totals.waiting))], waitingChart(use, options)),
      ),
      card("Latest decisions", decisionTable(decisions.steps)),
    ],
  };
}

function figures(totals, main) {
  const figure = (href, value, label) => h("a", { href }, h("strong", null, value), label);
  const whole = main && part(totals.capacity, main);
  return [
    figure(toView("nodes"), number(totals.nodes), totals.nodes === 1 ? "node" : "nodes"),
    main && figure(toView("nodes"), percent(bound(totals, main), whole), `of ${shortName(main)} bound`),
    main && figure(toView("roles"), amount(main, part(totals.lent, main)), `${shortName(main)} on loan`),
    figure(toView("nodes"), number(totals.placed), `${totals.placed === 1 ? "claim" : "claims"} placed`),
    figure(toView("waiting"), number(totals.waiting), "waiting"),
    figure(toView("nodes", { state: "revoked" }), number(totals.revoked), "being revoked"),
  ];
}

function decisionTable(steps) {
  if (!steps.length) return note("Nothing has been decided yet.");
  const rows = steps.map((step) => {
    const { claim, offer, framework, node, reason } = step.message;
    const ofOffer = [framework && `to ${framework}`, node && `on ${node}`, reason];
    const says = step.says || ofOffer.filter(Boolean).join(", ");
    return [whenLink(step), badge(step.what), claim ? claimLink(claim) : offer, prose(says)];
  });
  return table(["When (UTC)", "Command", "Claim or offer", "Detail"], rows);
}
