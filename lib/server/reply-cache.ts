import type { Client } from "../send/client.js";
import { GiveUp, whileBusy } from "../send/failures.js";
import { markedSentences } from "../workload/cell-prompts.js";

const TEXT = "The tide turns at noon, and the boats will follow it out.";
/** A replay takes a small part of the time. Under the least saving, that could be chance. */
const [REPLAY_SHARE, LEAST_SAVING_S] = [0.5, 0.02];

/** Gives up a speech server that replays the audio of a text that it has spoken before. */
export async function refuseReplyCache(client: Client): Promise<void> {
  async function isReplayed(): Promise<boolean> {
    const request = { messages: [{ role: "user", content: markedSentences(TEXT) }], maxTokens: null };
    const speak = () => whileBusy(() => client.ask(request), client);
    const first = await speak();
    if (!first.ok) return false;
    const again = await speak();
    const [fresh, repeated] = [first.total_s ?? 0, again.total_s ?? Number.NaN];
    const isSame = again.ok && again.audio_sha256 === first.audio_sha256;
    return !!isSame && repeated < Math.min(REPLAY_SHARE * fresh, fresh - LEAST_SAVING_S);
  }
  // The first request may also have loaded the model, and a busy machine may have held up one more.
  if ((await isReplayed()) && (await isReplayed()) && (await isReplayed()))
    throw new GiveUp(
      "arm",
      "the server replays texts that it has spoken before, so its cache would be measured and not the model. " +
        "Turn that cache off, or set reply_cache: defeat to start each sentence with a number of its own.",
    );
}
