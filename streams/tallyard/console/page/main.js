// Shows the view that the address names, and keeps it up with the journal.

import { claimView, waitingView } from "./claims.js";
import { h, hideTip, update } from "./dom.js";
import { drawFrame, listen } from "./frame.js";
import { drawHealth, watchHealth } from "./health.js";
import { jobsView } from "./jobs.js";
import { nodeView } from "./node.js";
import { nodesView } from "./nodes.js";
import { outlookView } from "./outlook.js";
import { card, heading, NARROW, note, prose } from "./parts.js";
import { address, ask, here, Refusal, Silence, slideTo, withFields } from "./place.js";
import { overview, poolsView } from "./pools.js";
import { roleView } from "./role.js";
import { dealColours, rolesView } from "./roles.js";
import { searchView } from "./search.js";
import { sentence } from "./words.js";

const VIEWS = new Map(Object.entries({
  pools: poolsView,
  overview,
  nodes: nodesView,
  node: nodeView,
  roles: rolesView,
  role: roleView,
  waiting: waitingView,
  outlook: outlookView,
  jobs: jobsView,
  claim: claimView,
  search: searchView,
}));
const POLL_MS = 1000;
const AGES_EVERY_MS = 5000;
/** A view that took long is asked for less often, so that watching leaves the server time to read. */
const REST_PER_WORK = 3;
/** A reader who stays so long on a view has stopped stepping or dragging. */
const READING_MS = 500;

const main = document.querySelector("main");

let shown = { hash: null, subject: null, version: null, totals: null };
let running = null;
let timer = null;
let slowAnswers = 0;
let preparing = null;

/** One request at a time: what the reader passes over while dragging or typing is never asked for. */
function refresh() {
  running ??= (async () => {
    clearTimeout(timer);
    let began, asked;
    do {
      [began, asked] = [performance.now(), location.hash];
      await show().catch(reportError);
    } while (asked !== location.hash);
    main.removeAttribute("aria-busy");
    running = null;
    const rest = Math.min(10 * POLL_MS, Math.max(POLL_MS, REST_PER_WORK * (performance.now() - began)));
    timer = setTimeout(() => document.hidden || refresh(), rest);
  })();
  return running;
}

async function show() {
  try {
    await showWith(await ask("status"));
  } catch (error) {
    // `watchHealth` tells the reader of a server that is away.
    if (!(error instanceof Silence || error instanceof Refusal)) throw error;
  }
  drawHealth();
}

async function showWith(status) {
  const [hash, place] = [location.hash, here()];
  const first = status.pools.find((each) => each.pool === "default") ?? status.pools[0];
  if (first && !(VIEWS.has(place.view) && place.pool)) {
    // With its pool in the address, a link means the same after other pools have come.
    const usual = status.pools.length > 1 && !place.pool ? "pools" : "overview";
    const view = VIEWS.has(place.view) ? place.view : usual;
    return slideTo(address({ ...place, view, pool: place.pool ?? first.pool }));
  }
  const { pool, at } = place;
  const watched = status.pools.filter((each) => each.pool === pool || ["pools", "search"].includes(place.view));
  const isFixed = at && status.caught_up && !shown.failed;
  const age = status.follows && Math.floor(Date.now() / AGES_EVERY_MS);
  const version = JSON.stringify([hash, slowAnswers, NARROW.matches, status.caught_up, watched.length, isFixed || [watched, age]]);
  const context = { place, status, pool, at, totals: shown.totals };
  if (version !== shown.version) {
    const page = await build(context);
    // A slider's drag is worth drawing as it goes; an answer for a view that was left is not.
    if (subjectOf(here()) !== subjectOf(place)) return;
    put(page, place, hash);
    prepareStepBack(context, hash === shown.hash ? 0 : READING_MS);
    shown = { ...page, hash, version, subject: subjectOf(place), totals: context.totals };
  }
  drawFrame(context);
}

async function build(context) {
  const { place, status, pool, at } = context;
  if (!status.pools.length) {
    const why = status.follows ? "Rounds appear here once a worker has events to decide." : "";
    return { title: "No rounds", body: [heading(null, "The journal has no round yet"), note(why)] };
  }
  try {
    context.totals = null;
    context.totals = await ask("totals", { pool, at });
    await dealColours(pool);
    return await VIEWS.get(place.view)(context);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const way = at ? [withFields({ at: null }), "Look at the present"] : ["#/", "Go to the start"];
    const says = card(null, h("p.summary", null, prose(`${sentence(error.message)}.`)), h("a", { href: way[0] }, way[1]));
    return { title: "Not found", body: [heading(null, "Nothing to show"), says], failed: true };
  }
}

/** While the reader reads, the server rebuilds the round before the slider's. */
function prepareStepBack({ status, pool, at, totals }, pause) {
  const round = at ? totals?.round : status.pools.find((each) => each.pool === pool)?.now.round;
  if (!round || !status.caught_up) return;
  const hash = location.hash;
  setTimeout(() => {
    if (hash !== location.hash) return;
    // A browser has few connections, so only the latest request is kept open.
    preparing?.abort();
    preparing = new AbortController();
    ask("_prepare", { pool, at: round }, preparing.signal).catch(() => {});
  }, pause);
}

const subjectOf = ({ view, pool, name }) => JSON.stringify([view, pool, view !== "waiting" && name]);

function put({ title, body, paint, arrive }, place, hash) {
  document.title = [title, place.pool, "Tallyard"].filter(Boolean).join(" · ");
  if (hash !== shown.hash) hideTip();
  if (subjectOf(place) !== shown.subject) {
    const hadFocus = main.contains(document.activeElement);
    main.replaceChildren();
    scrollTo(0, 0);
    if (hadFocus) main.focus({ preventScroll: true });
  }
  // Pages differ in height, and the pager that is being used should stay under the hand.
  const pager = document.activeElement.closest(".pager");
  const top = pager?.getBoundingClientRect().top;
  update(main, body);
  paint?.();
  if (pager?.isConnected) scrollBy(0, pager.getBoundingClientRect().top - top);
  else if (hash !== shown.hash) arrive?.();
}

addEventListener("hashchange", () => {
  if (location.hash === shown.hash && !running) return;
  main.setAttribute("aria-busy", "true");
  refresh();
});
addEventListener("resize", () => shown.paint?.());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => shown.paint?.());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("answered", () => {
  slowAnswers += 1;
  refresh();
});
NARROW.addEventListener("change", refresh);
listen(refresh);
watchHealth();
main.setAttribute("aria-busy", "true");
refresh();
