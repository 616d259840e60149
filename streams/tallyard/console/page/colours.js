// A role keeps its colour for as long as the page is open. Red is left for faults,
// and the first roles do not look like the tiers.

const PALETTE = [
  "#d9579b", "#e0762b", "#5b5bd6", "#12a1b3", "#669e2a",
  "#a04fc4", "#c4a400", "#3d94e6", "#a0653c", "#1d7a5c",
];
const GOLDEN_ANGLE = 137.508;

export const TIERS = ["firm", "lent", "scavenged"];

const given = new Map();

export function roleColour(role) {
  if (!given.has(role)) {
    const hue = 20 + (((given.size * GOLDEN_ANGLE) % 360) * 320) / 360;
    given.set(role, PALETTE[given.size] ?? `hsl(${hue.toFixed()} 50% ${40 + (given.size % 3) * 8}%)`);
  }
  return given.get(role);
}

/** A colour of the style sheet, for a canvas, which cannot read variables. */
export function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}
