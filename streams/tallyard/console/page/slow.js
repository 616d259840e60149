// Answers that may take seconds. A view is drawn without them first, and again once they have come.

import { ask } from "./place.js";

/** A reader who steps on within this time never asks. */
const PAUSE_MS = 300;
const REST_PER_WORK = 3;

let kept = new Map();
let keptFor = null;
let leaving = new AbortController();

// The server gives up an answer that nobody waits for, and the browser has few connections.
addEventListener("hashchange", () => {
  if (keptFor === location.hash) return;
  leaving.abort();
  [keptFor, leaving] = [null, new AbortController()];
});

/** The latest answer: undefined until there is one, and null if it failed. `version` changes when the answer may have. */
export function whenReady(route, fields, version) {
  if (keptFor !== location.hash) [kept, keptFor] = [new Map(), location.hash];
  const key = JSON.stringify([route, fields]);
  if (!kept.has(key)) kept.set(key, { restsUntil: 0 });
  const entry = kept.get(key);
  if (!entry.isAsking && entry.version !== version) {
    entry.isAsking = true;
    const pause = Math.max(PAUSE_MS, entry.restsUntil - performance.now());
    setTimeout(() => fetchInto(entry, key, route, fields, version), pause);
  }
  return entry.answer;
}

async function fetchInto(entry, key, route, fields, version) {
  if (keptFor !== location.hash || kept.get(key) !== entry) return (entry.isAsking = false);
  const began = performance.now();
  // The quick answer beside it meets the same fault, and shows it.
  entry.answer = await ask(route, fields, leaving.signal).catch(() => null);
  const restsUntil = performance.now() + REST_PER_WORK * (performance.now() - began);
  Object.assign(entry, { version, restsUntil, isAsking: false });
  if (keptFor === location.hash && kept.get(key) === entry) dispatchEvent(new Event("answered"));
}

export const versionOf = ({ round, now }) => `${round} ${now}`;
