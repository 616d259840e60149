// What stands around every view: tabs, the pool, search, the time slider, and their keys.

import { byId, h, hideTip, update } from "./dom.js";
import { address, ask, here, slideTo, toView, withFields } from "./place.js";
import { exactTime, number, sentence, time } from "./words.js";

const TABS = [
  ["pools", "Pools"], ["overview", "Overview"], ["nodes", "Nodes", "node"], ["roles", "Roles", "role"],
  ["waiting", "Waiting"], ["outlook", "Outlook"], ["jobs", "Jobs"],
];

const ROUND = /^(#|round|seq)?\s*\d{1,11}$/i;

const [slider, search, goto] = ["slider", "search", "goto"].map(byId);
const main = document.querySelector("main");

let span = null;
let isDragging = false;

export function drawFrame({ place, status, pool, totals }) {
  span = status.pools.find((each) => each.pool === pool);
  const tabs = TABS.map(([view, title, below]) =>
    h(
      "a",
      { href: toView(view), "aria-current": [view, below].includes(place.view) && "page" },
      title,
      view === "waiting" && totals?.waiting > 0 && h("span.count", null, number(totals.waiting)),
    ),
  );
  update(byId("tabs"), tabs);
  update(byId("pool"), status.pools.map((each) => h("option", { value: each.pool }, each.pool)));
  Object.assign(byId("pool"), { value: pool, hidden: status.pools.length < 2 });
  if (document.activeElement !== search) search.value = place.view === "search" ? (place.q ?? "") : "";
  byId("source").textContent = `${status.source} · read-only · all times are UTC`;
  byId("time").hidden = !span;
  if (span) drawTime(place, totals);
}

function drawTime(place, totals) {
  const isPast = Boolean(place.at);
  // A time that was asked for is shown as it is, though its round may be much earlier.
  const says = totals ? `${time(isPast ? totals.now : totals.time)} · round ${number(totals.round)}` : "";
  byId("moment").title = totals ? `Round ${number(totals.round)} was at ${time(totals.time)}` : "";
  // Under a held thumb the scale stays still, and a slow answer does not pull the thumb back.
  if (!isDragging && place.at === here().at) {
    Object.assign(slider, { min: span.first.round, max: span.now.round });
    slider.value = (isPast && totals?.round) || span.now.round;
  }
  slider.setAttribute("aria-valuetext", says);
  byId("moment").textContent = says;
}

function goToRound(round) {
  slider.value = round;
  slideTo(withFields({ at: round >= Number(slider.max) ? null : slider.value }));
}

const step = (rounds) => span && goToRound(Number(slider.value) + rounds);
const goLive = () => (location.hash = withFields({ at: null }));

async function goToWritten() {
  const at = goto.value.trim();
  try {
    const then = at && at !== "now" ? await ask("totals", { pool: span.pool, at }) : null;
    goto.value = "";
    // Written in full, `15m ago` and `02:10` mean the same to whoever is sent the link.
    location.hash = withFields({ at: then && (ROUND.test(at) ? then.round : exactTime(then.now)) });
    main.focus({ preventScroll: true });
  } catch (error) {
    goto.setCustomValidity(sentence(error.message.replace(/^at: /, "")));
    goto.reportValidity();
  }
}

function onSearchInput() {
  const target = toView("search", { q: search.value.trim() });
  if (here().view === "search") slideTo(target);
  else location.hash = target;
}

/** Enter opens the first match, once there is an answer to all that was typed. */
async function onSearchKey(event, settled) {
  if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  await settled();
  const first = main.querySelector("a.match");
  first?.focus();
  if (event.key === "Enter") first?.click();
}

function onKey(event) {
  if (event.key === "Escape") hideTip();
  const isShortcut = event.metaKey || ((event.ctrlKey || event.altKey) && !/^[[\]]$/.test(event.key));
  if (event.target.matches("input:not([type=range]), select")) {
    if (event.key === "Escape") main.focus({ preventScroll: true });
    return;
  }
  const actions = {
    "/": () => search.focus(),
    "[": () => step(-1),
    "]": () => step(1),
    g: () => goto.focus(),
    n: goLive,
  };
  TABS.forEach(([view], index) => (actions[index + 1] = () => (location.hash = toView(view))));
  if (isShortcut || !Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
}

/** `settled` waits until the page shows what the address asks for. */
export function listen(settled) {
  const on = (target, type, action) => target.addEventListener(type, action);
  on(document, "keydown", onKey);
  on(byId("skip"), "click", () => main.focus());
  on(byId("back"), "click", () => step(-1));
  on(byId("on"), "click", () => step(1));
  on(byId("live"), "click", goLive);
  on(slider, "input", () => goToRound(Number(slider.value)));
  on(slider, "pointerdown", () => (isDragging = true));
  for (const type of ["pointerup", "pointercancel"]) on(window, type, () => (isDragging = false));
  on(goto, "input", () => goto.setCustomValidity(""));
  on(goto, "keydown", (event) => event.key === "Enter" && goToWritten());
  on(search, "input", onSearchInput);
  on(search, "keydown", (event) => onSearchKey(event, settled));
  on(byId("pool"), "change", (event) => {
    const { view } = here();
    const kept = ["nodes", "roles", "waiting", "outlook", "jobs"].includes(view) ? view : "overview";
    location.hash = address({ view: kept, pool: event.target.value });
  });
}
