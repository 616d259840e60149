// Says what is away, and how old the picture is. It asks on its own, so no slow view delays that.

import { byId, h, update } from "./dom.js";
import { prose } from "./parts.js";
import { ask, here, Refusal } from "./place.js";
import { count, duration, sentence } from "./words.js";

const POLL_MS = 1000;
const PATIENCE_MS = 6000;
/** Later than this, the console is behind the journal, even if the brokers answer. */
const BEHIND_MS = 8000;

let status = null;
let heardAt = null;
let silence = null;

export async function watchHealth() {
  try {
    if (!document.hidden) [status, heardAt, silence] = [await ask("status", {}, AbortSignal.timeout(PATIENCE_MS)), Date.now(), null];
  } catch (error) {
    silence = error instanceof Refusal ? `It says: ${error.message.trim()}.` : "Trying again.";
  }
  drawHealth();
  setTimeout(watchHealth, POLL_MS);
}

const age = (ms) => duration(Math.max(1, Math.round(ms / 1000)) * 1000);

/** `[a word for the button, a sentence]`, or null if all is well. */
function trouble() {
  if (silence) {
    const old = heardAt ? ` What is shown is ${age(Date.now() - heardAt)} old.` : "";
    return ["Not connected", `The console's server does not answer. ${silence}${old}`];
  }
  const { away, fault, clock, read_at: readAt, follows } = status;
  const old = readAt ? ` What is shown is ${age(clock - readAt)} old.` : "";
  if (away === "brokers") return ["Kafka is away", `Kafka does not answer. Trying again.${old}`];
  if (fault) return [follows ? "Not following" : "End of journal", fault + old];
  if (away === "workers") {
    const last = status.pools.find((each) => each.pool === here().pool)?.now.time;
    const since = last ? ` This pool's last round was ${age(clock - last)} ago.` : "";
    return ["No worker", `No worker is running, so nothing is being decided.${since}`];
  }
  if (readAt && clock - readAt > BEHIND_MS) return ["Behind", `The console is behind the journal.${old}`];
  return null;
}

export function drawHealth() {
  if (!status && !silence) return;
  const [word, says] = trouble() ?? [];
  const isReading = !says && !status.caught_up;
  const notice = isReading ? `Reading the journal: ${count(status.rounds_read, "round")} so far.` : says;
  update(byId("notices"), notice && h("p.notice", null, prose(sentence(notice))));
  const follows = status?.follows;
  const [back, now] = follows ? ["Back to live", "Live"] : ["Back to the end", "End of journal"];
  byId("live").textContent = here().at ? back : (word ?? now);
  byId("time").dataset.state = here().at ? "past" : follows && !word ? "live" : "still";
}
