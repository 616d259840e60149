// Amounts and times as people read them; the same forms as on the command line.

const BYTE_RESOURCES = /^(memory|disk|ephemeral-storage|hugepages-)/;
const BYTE_UNITS = [["Pi", 2 ** 50], ["Ti", 2 ** 40], ["Gi", 2 ** 30], ["Mi", 2 ** 20], ["Ki", 1024]];
const TIME_UNITS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000]];
const [YEAR_2000, YEAR_9999] = [946_684_800_000, 253_370_764_800_000];

const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const rounded = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const number = (value) => exact.format(value);

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Nearly all is not called 100%, nor a little 0%. */
export function percent(part, whole) {
  if (!whole) return "–";
  const near = Math.round((100 * part) / whole);
  if (near === 0 && part > 0) return "<1%";
  return near === 100 && part < whole * (1 - 1e-9) ? ">99%" : `${near}%`;
}

/** A resource may be called `constructor`, which every object seems to have. */
export const part = (amounts, name) => (Object.hasOwn(amounts, name) ? amounts[name] : 0);

export function amount(resource, value) {
  const unit = BYTE_RESOURCES.test(resource) && BYTE_UNITS.find(([, size]) => value >= size);
  if (unit) return `${rounded.format(value / unit[1])} ${unit[0]}`;
  return (value >= 1000 ? rounded : exact).format(value);
}

export const ranges = (runs) => runs.map(([a, b]) => (a < b ? `${a}–${b}` : a)).join(", ");

export const shortName = (resource) => resource.replace(/^.*\/(?=.)/, "");

export const quantity = (resource, value) => `${amount(resource, value)} ${shortName(resource)}`;

export function resources(amounts) {
  const names = ranked(Object.keys(amounts));
  const parts = names.map((name) => quantity(name, amounts[name]));
  if (amounts.ports) parts.push(`ports ${ranges(amounts.ports)}`);
  return parts.join(", ");
}

/** Devices first, then CPU and memory, then the rest; ports have no amount. */
export function ranked(names) {
  const rank = (name) => [/\/[gp]pu$/, /^cpu$/, /^memory$/, /^/].findIndex((is) => is.test(name));
  const distinct = [...new Set(names)].filter((name) => name !== "ports");
  return distinct.sort().sort((a, b) => rank(a) - rank(b));
}

/** The two largest units, as in `2h 5m`. */
export function duration(ms) {
  if (ms < 1000) return ms ? `${exact.format(ms / 1000)}s` : "0s";
  const first = TIME_UNITS.findIndex(([, length]) => ms >= length);
  const parts = TIME_UNITS.slice(first, first + 2).map(([suffix, length]) => {
    const whole = Math.floor(ms / length);
    ms -= whole * length;
    return whole ? whole + suffix : "";
  });
  return parts.join(" ").trim();
}

const isDate = (ms) => ms >= YEAR_2000 && ms < YEAR_9999;

/** A date in UTC; or, for a simulated clock that began at 0, the time since then. */
export function time(ms) {
  if (!isDate(ms)) return `+${duration(ms)}`;
  return `${new Date(ms).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

export const ahead = (ms, now) => `${time(ms)} (${ms - now >= 1000 ? `in ${duration(ms - now)}` : "now"})`;

/** As the address holds it. */
export const exactTime = (ms) => (isDate(ms) ? new Date(ms).toISOString().replace(".000", "") : `+${ms}ms`);

/** Only the part of a time that tells moments `step` apart. */
export function clock(ms, step = 1000) {
  if (!isDate(ms)) return time(ms);
  const [from, to] = step >= 86_400_000 ? [0, 10] : step >= 21_600_000 ? [5, 16] : [11, 16];
  const end = step < 1000 ? 21 : step < 60_000 ? 19 : to;
  return new Date(ms).toISOString().slice(from, end).replace("T", " ");
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The journal's sentences give times as programs do. */
export function withPlainTimes(text) {
  return text
    .replace(/\b(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)Z/g, "$1 UTC")
    .replace(/(?<=\b(?:at|until|from|time) )1\d{12}\b/g, (ms) => time(Number(ms)))
    .replace(/(?<![\w.,/-])(\d[\d,]*) ?ms\b/g, (_, ms) => duration(Number(ms.replaceAll(",", ""))));
}
