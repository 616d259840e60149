// Use over time, as stacked steps. Pointing reads a round's figures; a click goes back to it.

import { h, hideTip, showTip, svg } from "./dom.js";
import { share, swatch } from "./parts.js";
import { address, here } from "./place.js";
import { amount, clock, number, part, time } from "./words.js";

const [WIDTH, HEIGHT] = [1000, 100];
const SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30];
const MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10_080, 43_200];
const TIME_STEPS = [...SECONDS.map((n) => n * 1000), ...MINUTES.map((n) => n * 60_000)];

export function useChart(use, resource, options) {
  const read = (field) => (sample) => part(sample[field], resource);
  const layers = ["firm", "lent", "scavenged"].map((tier) => [tier, read(tier)]);
  const say = (value) => amount(resource, value);
  return chart(use, { layers, ceiling: read("capacity"), say, name: `Use of ${resource}`, ...options });
}

export function waitingChart(use, options) {
  const layers = [["waiting", (sample) => sample.waiting]];
  return chart(use, { layers, say: number, name: "Waiting claims", ...options });
}

/** `cursor` is the sample to mark; `since` cuts off what is earlier; `ticks` is how many fit. */
function chart({ pool, samples }, { layers, ceiling, say, name, cursor, since, ticks = 4 }) {
  // A simulation may never move its clock.
  const axis = samples[0].time < samples.at(-1).now ? "time" : "round";
  const start = axis === "time" ? Math.max(samples[0].time, since ?? 0) : samples[0].round;
  const end = samples.at(-1)[axis === "time" ? "now" : "round"];
  // The margin at the right gives the last round a width.
  const length = (end - start) * 1.015 || 1;
  const x = (value) => (WIDTH * Math.max(0, value - start)) / length;
  const upTo = (depth) => (sample) =>
    layers.slice(0, depth).reduce((sum, [, read]) => sum + read(sample), 0);
  const top = Math.max(...samples.map(upTo(layers.length)), ...samples.map(ceiling ?? (() => 0)));
  const outline = (read) => {
    const y = (sample) => (HEIGHT * (1 - read(sample) / (top || 1))).toFixed(2);
    const steps = samples.slice(1).map((sample) => `H${x(sample[axis]).toFixed(1)}V${y(sample)}`);
    return `M0 ${y(samples[0])}${steps.join("")}H${WIDTH}`;
  };
  const areas = layers.map(([kind], depth) =>
    svg("path", { class: kind, d: `${outline(upTo(depth + 1))}V${HEIGHT}H0Z` }),
  );
  const under = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const value = start + (length * (event.clientX - box.left)) / box.width;
    return samples.findLast((sample) => sample[axis] <= value) ?? samples[0];
  };
  const figures = (sample) => [
    h("strong", null, `${time(sample.time)}, round ${number(sample.round)}`),
    layers.map(([kind, read]) =>
      h("div", null, swatch(`var(--${kind})`), `${kind} ${say(read(sample))}`),
    ),
    ceiling && h("div", null, `of ${say(ceiling(sample))}`),
  ];
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${name} over time`,
      onpointermove: (event) => showTip(event.clientX, event.clientY, figures(under(event))),
      onpointerleave: hideTip,
      onclick: (event) => (location.hash = address({ ...here(), pool, at: under(event).round })),
    },
    svg("path", { class: "rule", d: `M0 ${HEIGHT / 2}H${WIDTH}M0 ${HEIGHT}H${WIDTH}` }),
    areas.reverse(),
    ceiling && svg("path", { class: "ceiling", d: outline(ceiling) }),
    cursor && svg("path", { class: "cursor", d: `M${x(cursor[axis])} 0V${HEIGHT}` }),
  );
  const marks = ticksOf(axis, start, end, ticks).map(([value, text]) =>
    h("span", { style: `left:${share(x(value), WIDTH)}` }, text),
  );
  const levels = [top ? say(top) : "", "0"].map((text) => h("span", null, text));
  return h("div.chart", null, h("div.levels", null, levels), plot, h("div.ticks", null, marks));
}

export function ticksOf(axis, start, end, most) {
  const least = (end - start) / most;
  const step = (axis === "time" && TIME_STEPS.find((each) => each >= least)) || Math.ceil(least) || 1;
  const ticks = [];
  for (let value = Math.ceil(start / step) * step; value <= end; value += step) {
    ticks.push([value, axis === "time" ? clock(value, step) : `round ${number(value)}`]);
  }
  return ticks;
}

export function chartKey() {
  const keys = ["firm", "lent", "scavenged"].map((tier) =>
    h("span", null, swatch(`var(--${tier})`), tier),
  );
  return h("div.legend", null, keys, h("span", null, h("i.dash"), "capacity"));
}
