// The map of a large pool: one canvas, since an element for each device would be too slow.

import { isBorrowed, runsOf, tipOf } from "./cells.js";
import { roleColour, themeColour, TIERS } from "./colours.js";
import { h, hideTip, showTip } from "./dom.js";
import { toView } from "./place.js";

const [SMALLEST_TILE, LARGEST_TILE, GAP] = [12, 48, 3];
const PALE = 0.45;

// These outlive a drawing, so that a live update leaves the reader where they were.
let chosen = null;
let pointer = null;

/** Returns the element, and `paint`, to be called once that is on the page. */
export function mosaic(nodes, by) {
  let layout;
  const canvas = () => document.querySelector(".mosaic canvas");
  const chosenIndex = () => Math.max(0, nodes.findIndex((node) => node.node === chosen));
  const corner = (index) => [
    (index % layout.columns) * layout.pitch,
    Math.floor(index / layout.columns) * layout.pitch,
  ];

  function under({ clientX, clientY }) {
    const box = canvas().getBoundingClientRect();
    const column = Math.floor((clientX - box.left) / layout.pitch);
    const index = Math.floor((clientY - box.top) / layout.pitch) * layout.columns + column;
    return column >= 0 && column < layout.columns && nodes[index] ? index : null;
  }

  function mark(index, reveal) {
    const ring = document.querySelector(".mosaic .ring");
    ring.hidden = index === null;
    if (index === null) return hideTip();
    const [x, y] = corner(index);
    const size = layout.pitch - GAP;
    ring.style.cssText = `left:${x}px;top:${y}px;width:${size}px;height:${size}px`;
    if (reveal) ring.scrollIntoView({ block: "nearest" });
    const box = ring.getBoundingClientRect();
    showTip(box.right - 6, box.bottom - 6, tipOf(nodes[index], by));
  }

  function open(index) {
    if (index === null) return;
    [chosen, pointer] = [nodes[index].node, null];
    location.hash = toView("node", { name: chosen });
  }

  function onkeydown(event) {
    const { columns } = layout;
    const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
    const move = { ...moves, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Enter") return open(chosenIndex());
    if (move === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    const index = Math.min(nodes.length - 1, Math.max(0, chosenIndex() + move));
    [chosen, pointer] = [nodes[index].node, null];
    mark(index, true);
  }

  function remark() {
    if (pointer) mark(under(pointer));
    else mark(canvas()?.matches(":focus-visible") ? chosenIndex() : null);
  }

  const element = h(
    "div.mosaic",
    null,
    h("canvas", {
      tabindex: 0,
      role: "application",
      "aria-label": "Map of nodes. The arrow keys move, and Enter opens a node.",
      onkeydown,
      onfocus: remark,
      onblur: () => document.querySelector(".mosaic .ring") && mark(null),
      onclick: (event) => open(under(event)),
      onpointermove: (event) => mark(under((pointer = event))),
      onpointerleave: () => mark((pointer = null)),
    }),
    h("div.ring", { hidden: true }),
  );

  function paint() {
    layout = fit(nodes.length, canvas().parentElement);
    draw(canvas(), layout, nodes, by, corner);
    remark();
  }

  return { element, paint };
}

/** The largest tiles with which the whole map is in sight, if any are. */
function fit(count, frame) {
  const width = frame.clientWidth + GAP;
  const height = innerHeight - (frame.getBoundingClientRect().top + scrollY) - 24;
  for (let tile = LARGEST_TILE; ; tile -= 4) {
    const pitch = tile + GAP;
    const columns = Math.max(1, Math.floor(width / pitch));
    const rows = Math.ceil(count / columns);
    if (rows * pitch <= height || tile <= SMALLEST_TILE) return { pitch, columns, rows };
  }
}

function draw(canvas, { pitch, columns, rows }, nodes, by, corner) {
  const [width, height, tile] = [columns * pitch - GAP, rows * pitch - GAP, pitch - GAP];
  // Browsers draw nothing on a canvas much beyond 16 million pixels.
  const scale = Math.min(devicePixelRatio, Math.sqrt(16e6 / (width * height)));
  [canvas.width, canvas.height] = [width * scale, height * scale];
  canvas.style.cssText = `width:${width}px;height:${height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  const names = ["free", "held", "taken", "failed", "ink", ...TIERS];
  const theme = Object.fromEntries(names.map((name) => [name, themeColour(name)]));
  const seam = tile >= 20 ? 1 : 0;

  function box(colour, alpha, ...area) {
    [pen.fillStyle, pen.globalAlpha] = [colour, alpha];
    pen.fillRect(...area);
  }

  function fill(run, ...area) {
    const own = by === "tier" ? theme[run.tier] : run.role && roleColour(run.role);
    box(own ?? theme[run.state], by !== "tier" && isBorrowed(run) ? PALE : 1, ...area);
  }

  function drawCpu(runs, x, y) {
    box(theme.free, 1, x, y + tile / 3, tile, tile / 3);
    for (const run of runs) {
      const length = tile * (run.load ?? 1);
      fill(run, x, y + tile / 3, length, tile / 3);
      x += length;
    }
  }

  function drawDevices(runs, x, y) {
    const total = runs.reduce((sum, run) => sum + run.count, 0);
    const across = 2 ** Math.ceil(Math.log2(total) / 2);
    const [w, h] = [tile / across, tile / Math.ceil(total / across)];
    let index = 0;
    for (const run of runs) {
      const load = run.load ?? 1;
      for (const end = index + run.count; index < end; index++) {
        const [left, top] = [x + (index % across) * w, y + Math.floor(index / across) * h];
        if (load < 1) box(theme.free, 1, left, top, w - seam, (h - seam) * (1 - load));
        fill(run, left, top + (h - seam) * (1 - load), w - seam, (h - seam) * load);
      }
    }
  }

  nodes.forEach((node, index) => {
    const [x, y] = corner(index);
    (node.cpu ? drawCpu : drawDevices)(runsOf(node), x, y);
    if (node.drained) {
      [pen.strokeStyle, pen.globalAlpha] = [theme.ink, 1];
      pen.strokeRect(x + 0.5, y + 0.5, tile - 1, tile - 1);
    }
  });
}
