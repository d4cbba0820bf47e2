import { now } from "../../util/clock.js";
import { countOf } from "../../util/collections.js";
import { sleep } from "../../util/wait.js";
import type { Gpu } from "./gpus.js";
import { numberIn, type SmiRow } from "./nvidia-smi.js";

/** Utilization is a mean over up to a second. */
const WATCH_S = 3;
const WORKING_PCT = 5;

/** Keeps the server at `work`. If none of the arm's cards then stirs while another does, says so. */
export async function wrongCardProblem(
  gpus: Pick<Gpu, "uuid" | "record">[],
  utilization: () => Promise<SmiRow[]>,
  work: () => Promise<boolean>,
  signal: AbortSignal,
): Promise<string | null> {
  const isOwn = (uuid: unknown) => gpus.some((gpu) => gpu.uuid === uuid);
  const read = async () => {
    const rows = await utilization();
    const working = rows.filter((row) => (numberIn(row["utilization.gpu"]) ?? 0) >= WORKING_PCT);
    const own = rows.filter(({ uuid }) => isOwn(uuid));
    const isReadable = own.length > 0 && own.every((row) => numberIn(row["utilization.gpu"]) !== null);
    return { working, canTell: isReadable && rows.length > own.length };
  };
  if (!(await read()).canTell) return null;
  let [isWatching, served] = [true, 0];
  const working = (async () => {
    while (isWatching && (await work())) served++;
    isWatching = false;
  })();
  const seen: Awaited<ReturnType<typeof read>>["working"][] = [];
  const stirred = () => seen.at(-1)?.some(({ uuid }) => isOwn(uuid));
  try {
    // From the first answer, as the model may have to load.
    for (
      let end = Number.POSITIVE_INFINITY;
      isWatching && now() < end && !stirred();
      await sleep(0.1, signal)
    ) {
      if (served === 0) continue;
      end = Math.min(end, now() + WATCH_S);
      seen.push((await read()).working);
    }
    if (!isWatching || stirred()) return null;
  } finally {
    isWatching = false;
    await working;
  }
  const busy = [...new Set(seen.flat().map(({ index }) => index))].filter(
    (index) => countOf(seen.flat(), (row) => row.index === index) >= seen.length / 2,
  );
  if (busy.length === 0) return null;
  return (
    `GPU ${gpus.map(({ record }) => record.index).join(" and ")} stayed idle while the server answered, and GPU ${busy.join(" and ")} worked. ` +
    `Set gpu to the server's card, or give the server only this one: with Docker, --gpus device=${gpus[0]?.uuid}`
  );
}
