// The coming hours: windows, planned and estimated starts, and expected ends, on one time axis.
// A claim's bar lasts until its start, or its end.

import { ticksOf } from "./chart.js";
import { roleColour } from "./colours.js";
import { h } from "./dom.js";
import { card, choices, claimLink, heading, note, share, someNodes } from "./parts.js";
import { ask } from "./place.js";
import { versionOf, whenReady } from "./slow.js";
import { ahead, count, number, resources, time } from "./words.js";

const SPANS = [["3", "3h"], [null, "12h"], ["48", "2 days"], ["336", "2 weeks"]];
/** The part of the axis beyond which a label would be cut off. */
const LAST_LABEL_AT = 0.94;
const END_BASES = { limit: "by its time limit", history: "as predicted", revoked: "revoked" };

export async function outlookView({ place, pool, at }) {
  const hours = SPANS.find(([value]) => value === place.hours)?.[0] ?? null;
  const outlook = await ask("outlook", { pool, at, hours, quick: true });
  const forecast = whenReady("outlook", { pool, at, hours }, versionOf(outlook));
  const { now, until } = outlook;
  const left = (ms) => share(Math.max(0, ms - now), until - now);
  const lane = (label, says, from, to, colour) => {
    const style = `left:${left(from)};right:calc(100% - ${left(to ?? until)});--colour:${colour}`;
    const mark = from !== null && from <= until && h("i", { style });
    return h("div.lane", null, h("div", null, label, h("div.note", null, says)), h("div.track", null, mark));
  };
  const ofClaim = ({ claim }) => [claimLink(claim.claim), ` ${claim.role} · ${resources(claim.resources)}`];
  const start = (each) => {
    const says = [each.time === null ? "start not known" : ahead(each.time, now), each.nodes.length > 0 && [", on ", someNodes(each.nodes)]];
    return lane(ofClaim(each), says, each.time === null ? null : now, each.time, roleColour(each.claim.role));
  };
  const end = (each) =>
    lane(ofClaim(each), `${ahead(each.time, now)}, ${END_BASES[each.basis]}`, now, each.time, roleColour(each.claim.role));
  const closing = (each) =>
    lane(h("b", null, each.window), windowWords(each), each.from, each.until, each.role ? roleColour(each.role) : "var(--held)");
  const hasRoom = ([value]) => value - now < LAST_LABEL_AT * (until - now);
  const ticks = () => ticksOf("time", now, until, 4).filter(hasRoom).map(([value, text]) => h("span", { style: `left:${left(value)}` }, text));
  const section = (title, summary, lanes) =>
    card(title, note(summary), lanes.length > 0 && [h("div.lane.axis", null, h("div"), h("div.ticks", null, ticks())), lanes]);
  const first = (shown, all) => (shown.length < all ? ` The first ${number(shown.length)} are shown.` : "");
  const starting = ({ starts, starting: all, waiting, plans, last_start: last }) =>
    `If no new claim comes, ${number(all)} of ${count(waiting, "waiting claim")} should start in this period` +
    `${plans.length ? " without a plan" : ""}${all > 1 ? `, the last at ${ahead(last, now)}` : ""}.${first(starts, all)}`;
  return {
    title: "Outlook",
    body: [
      heading(null, "Outlook", h("span.note", null, `to ${time(until)}`), choices("Period", "hours", hours, SPANS)),
      section("Windows", outlook.windows.length ? "Nodes are kept for maintenance, or for one role." : "None holds or is to come.", outlook.windows.map(closing)),
      section("Planned starts", outlook.plans.length ? "Room is kept for the claims that have starved longest." : "No room is planned.", outlook.plans.map(start)),
      section(
        "Estimated starts",
        forecast ? starting(forecast) : forecast === null ? "They could not be worked out." : "Working them out…",
        forecast?.starts.map(start) ?? [],
      ),
      section(
        "Expected ends",
        `${number(outlook.ending)} of ${count(outlook.placed, "running claim")} should end in this period, and for ${number(outlook.endless)} no end is known.${first(outlook.ends, outlook.ending)}`,
        outlook.ends.map(end),
      ),
    ],
  };
}

export function windowWords({ role, reason, evict, nodes, from, until }) {
  const purpose = [role ? `for role ${role}` : "maintenance", reason, evict && "evicts"].filter(Boolean).join(", ");
  return [`${purpose}; from ${time(from)}${until ? ` to ${time(until)}` : ""}; `, someNodes(nodes)];
}
