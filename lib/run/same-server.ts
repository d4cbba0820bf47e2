import type { ServerRecord } from "../schema/run-file.js";
import { GiveUp } from "../send/setbacks.js";
import type { Log } from "../util/log.js";

const identityOf = ({
  model,
  model_digest,
  quantization,
  version,
  gpus,
}: ServerRecord): Record<string, string | null | undefined> => ({
  model,
  "model digest": model_digest,
  quantization,
  version,
  GPU: [...new Set(gpus.map(({ name }) => name))].join(" and "),
});

/**
 * The record of an arm's server, now that it has been seen again. Rounds from before and after an upgrade,
 * a new pull or a move to other hardware would be pooled under one name, so those are refused.
 */
export function sameServer(arm: string, before: ServerRecord, now: ServerRecord, log: Log): ServerRecord {
  const was = identityOf(before);
  for (const [name, is] of Object.entries(identityOf(now))) {
    if (!is || !was[name] || is === was[name]) continue;
    throw new GiveUp(
      "arm",
      `the server's ${name} was ${was[name]} in the earlier rounds, and is now ${is}. Give another --out.`,
    );
  }
  const added = now.gpus.filter(({ uuid }) => !before.gpus.some((gpu) => gpu.uuid === uuid));
  const real = added.filter(({ simulated }) => !simulated);
  if (real.length > 0 && before.gpus.length > 0) {
    log.warn(
      `${arm} now runs on ${real[0]?.uuid}, and its earlier rounds on another card of that kind. Cards differ by a few percent.`,
    );
  }
  return { ...now, gpus: real.length > 0 || added.length === 0 ? [...before.gpus, ...added] : now.gpus };
}
