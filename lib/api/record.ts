import { appendFileSync, statSync } from "node:fs";
import { Worker } from "node:worker_threads";
import { isListening } from "../host/ports.js";
import { ownScript } from "../host/processes.js";
import { namesApiBase, normalizeUrl } from "../plan/url.js";
import { apiAt } from "../record/line.js";
import { startProxy } from "../record/proxy.js";
import type { ThreadSetup, Written } from "../record/thread.js";
import { BACKENDS } from "../server/kinds/index.js";
import { now } from "../util/clock.js";
import { bestBy } from "../util/collections.js";
import { describeError, explained, UsageError, unlessThrown } from "../util/errors.js";
import { plural } from "../util/text.js";
import { isOnThisMachine, isSecure, portOf, showUrl } from "../util/url.js";
import { discover } from "./discover.js";
import { describeRecording } from "./recording-summary.js";

export interface RecordOptions {
  url: string;
  port: number;
  out: string;
  keepText?: boolean;
  onWarning(message: string): void;
}

export interface Recorder {
  /** Where it listens, and where it forwards to. */
  url: string;
  target: string;
  /** Its address for a client of OpenAI's API. */
  apiBase: string;
  /** Gives what it saw, in lines for a person. */
  stop(): AsyncIterable<string>;
}

function claim(out: string): void {
  if (unlessThrown(() => statSync(out).size))
    throw new UsageError(
      `${out} exists. Give another --out; sessions_file takes a folder of recordings too.`,
    );
  explained(
    () => appendFileSync(out, "", { mode: 0o600 }),
    (cause) => `Cannot write ${out}: ${cause}. Give another --out.`,
  );
}

/** Starts a proxy on loopback that writes a line for each request that generates. */
export async function startRecording({
  url,
  port,
  out,
  keepText = false,
  onWarning,
}: RecordOptions): Promise<Recorder> {
  const target = normalizeUrl(url);
  if (showUrl(target) !== target)
    throw new UsageError(
      "--url has credentials or a query, and requests pass unchanged. Give those to the client.",
    );
  if (isOnThisMachine(target) && portOf(new URL(target)) === port)
    throw new UsageError(`--port ${port} is the server's own. Give another, or 0 for any free one.`);
  claim(out);
  const [found] = (await discover([target])).found;
  const backend = found?.backend ?? "openai";
  // A server that could not be asked may be one that drops a kept connection without notice.
  const keepAlive = found ? !BACKENDS[backend]?.closesAfterStream : isSecure(new URL(target));
  if (!(await isListening(target))) onWarning(`nothing answers at ${target} yet.`);

  const workerData: ThreadSetup = { path: out, backend, origin: now(), keepsText: keepText };
  const thread = new Worker(ownScript("record/thread.js")[1] as string, { workerData, execArgv: [] });
  const [models, faults] = [new Map<string, number>(), new Set<string>()];
  let lost = 0;
  function noteFault(fault: string): void {
    lost++;
    if (!faults.has(fault)) onWarning(`a request passed, but was not recorded: ${fault}`);
    faults.add(fault);
  }
  thread.on("error", (error) => noteFault(`${describeError(error)}. Nor will any later one be`));
  thread.on("message", (written: Written) => {
    if ("fault" in written) noteFault(written.fault);
    else if (written.model) models.set(written.model, (models.get(written.model) ?? 0) + 1);
  });
  const ended = new Promise((resolve) => thread.on("exit", resolve));
  const proxy = await startProxy(
    { target, port, keepAlive },
    (path) => !!apiAt(path),
    (exchange) => thread.postMessage(exchange),
  ).catch(async (error) => {
    await thread.terminate();
    throw error;
  });
  return {
    url: proxy.url,
    target,
    apiBase: namesApiBase(url) ? proxy.url : `${proxy.url}/v1`,
    async *stop() {
      await proxy.close();
      thread.postMessage(null);
      await ended;
      const [model] = bestBy(models, ([, count]) => count) ?? [];
      if (lost > 0) yield `${plural(lost, "request")} could not be recorded.`;
      yield* describeRecording({ out, backend, target, model }, onWarning);
    },
  };
}
