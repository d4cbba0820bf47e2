import { readPage } from "../../protocols/server-metrics.js";
import { now } from "../../util/clock.js";
import { describeError } from "../../util/errors.js";
import { sleep } from "../../util/wait.js";
import { Control } from "../../wire/control.js";
import type { Sample, Source } from "./source.js";

/** Where a server's metrics page is. */
export interface PageWatch {
  root: string;
  path: string;
  headers: Record<string, string>;
}

/** llama.cpp answers only between two batches, which on a CPU can take long. */
const [TIMEOUT_S, PAUSE_AFTER_FAILURE_S] = [20, 2];
/** A server builds its page in the process that streams, so a large one is asked for less often. */
const SMALL_PAGE_BYTES = 10_000;

export const pageControl = ({ root, headers }: PageWatch, timeoutS: number, signal: AbortSignal): Control =>
  Control.for({ url: new URL(root), headers }, { timeout_s: timeoutS, idle_timeout_s: timeoutS }, signal);

export function pageSource(page: PageWatch): Source {
  const control = pageControl(page, TIMEOUT_S, new AbortController().signal);
  const source: Source = {
    maxHz: 1,
    async sample(): Promise<Sample[]> {
      const reading = await readPage(control, page.path).catch(async (error) => {
        await sleep(PAUSE_AFTER_FAILURE_S);
        throw new Error(`the server's metrics page: ${describeError(error)}`);
      });
      source.maxHz = reading.bytes < SMALL_PAGE_BYTES ? 4 : 1;
      const { requests_running, requests_waiting, kv_usage, generated_tokens, preemptions } = reading;
      return [
        // A page that was slow to come tells of the moment when it did.
        {
          kind: "server",
          t: now(),
          requests_running,
          requests_waiting,
          kv_usage,
          generated_tokens,
          preemptions,
        },
      ];
    },
  };
  return source;
}
