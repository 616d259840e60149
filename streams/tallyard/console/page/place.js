// Where the reader is. All of it is in the address, so every view can be linked to.

const given = (fields) =>
  Object.entries(fields).filter(([, value]) => value !== undefined && value !== null && value !== "");

/** `#/node?name=n1&at=40` is `{view: "node", name: "n1", at: "40"}`. */
export function here() {
  const [, view = "", query = ""] = location.hash.match(/^#\/([a-z]*)(?:\?(.*))?$/) ?? [];
  return { ...Object.fromEntries(new URLSearchParams(query)), view };
}

export function address({ view, ...fields }) {
  const query = new URLSearchParams(given(fields)).toString();
  return `#/${view}${query && "?"}${query}`;
}

/** Another view of the same pool at the same moment. */
export function toView(view, fields = {}) {
  const { pool, at } = here();
  return address({ view, pool, at, ...fields });
}

/** This view, with some fields changed. */
export function withFields(fields) {
  return address({ ...here(), ...fields });
}

/** The same for a change of filter, after which every list is at its first page. */
export function withFilters(fields) {
  const pages = Object.keys(here()).filter((field) => field.endsWith("offset"));
  return withFields({ ...Object.fromEntries(pages.map((field) => [field, null])), ...fields });
}

/** Goes there without a step in the browser's history: for typing and dragging. */
export function slideTo(target) {
  location.replace(target);
}

export class Refusal extends Error {}

export class Silence extends Error {}

export async function ask(route, fields = {}, signal = AbortSignal.timeout(120_000)) {
  // An address may hold the token, as in `http://me:token@host`, which `fetch` would refuse.
  const url = new URL(`api/${route}`, location.origin + location.pathname);
  url.search = new URLSearchParams(given(fields));
  let reply, body;
  try {
    reply = await fetch(url, { signal });
    body = await (reply.headers.get("Content-Type")?.startsWith("application/json") ? reply.json() : reply.text());
  } catch (error) {
    throw new Silence(error.message);
  }
  if (reply.ok) return body;
  throw new Refusal(body.error ?? body);
}
