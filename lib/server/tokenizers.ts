import { once } from "node:events";
import { existsSync, mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, isAbsolute, join } from "node:path";
import { Worker } from "node:worker_threads";
import { ownScript } from "../host/processes.js";
import { ensure } from "../util/collections.js";
import { describeError, UsageError } from "../util/errors.js";
import { replaceFile } from "../util/replace-file.js";
import { sha256 } from "../util/text.js";
import { isFolder, readTextFile } from "../util/text-file.js";
import type { Counter, Vocabulary } from "../util/tokens.js";

const FILE = "tokenizer.json";
const MAX_FILE_MIB = 128;

/** The tokenizers that a launch runs itself, each in a thread. Arms with one vocabulary share it. */
export class Tokenizers {
  private readonly byContent = new Map<string, Promise<Counter["encode"]>>();
  private readonly byName = new Map<string, Promise<Counter>>();
  private readonly threads: Worker[] = [];

  constructor(private readonly signal: AbortSignal) {}

  /** What the setting `tokenizer` names: an absolute path, or a model on Hugging Face. */
  named(name: string): Promise<Counter> {
    return ensure(this.byName, name, async (): Promise<Counter> => {
      const place = isAbsolute(name) ? name : await download(name, this.signal);
      const path = isFolder(place) ? join(place, FILE) : place;
      const encode = await this.load(readTextFile(path, "tokenizer", MAX_FILE_MIB)).catch((error) => {
        throw new UsageError(`${path} is no tokenizer: ${describeError(error)}. Give the model's ${FILE}.`);
      });
      return { source: "tokenizer", encode };
    });
  }

  async of({ tokenizer, isApproximate }: Vocabulary): Promise<Counter> {
    const encode = await this.load(JSON.stringify(tokenizer));
    return { source: isApproximate ? "approximate" : "vocabulary", encode };
  }

  async close(): Promise<void> {
    await Promise.all(this.threads.map((thread) => thread.terminate()));
  }

  private load(json: string): Promise<Counter["encode"]> {
    return ensure(this.byContent, sha256(json), async () => {
      const script = ownScript("server/tokenizer-thread.js")[1] as string;
      const thread = new Worker(script, { workerData: json, execArgv: [] });
      this.threads.push(thread);
      // One text at a time. An error ends the thread, so it fails all later texts too.
      let last = Promise.resolve<unknown[]>([]);
      function encode(text: string): Promise<unknown[]> {
        last = last.then(async () => {
          thread.postMessage(text);
          return (await once(thread, "message"))[0];
        });
        return last;
      }
      await encode("a");
      return encode;
    });
  }
}

/** Keeps the file, so that later runs need no network. */
async function download(name: string, signal: AbortSignal): Promise<string> {
  const { XDG_CACHE_HOME, HF_ENDPOINT, HF_TOKEN } = process.env;
  const path = join(XDG_CACHE_HOME || join(homedir(), ".cache"), "streambench", "tokenizers", name, FILE);
  if (existsSync(path)) return path;
  const { EnvHttpProxyAgent, fetch } = await import("undici");
  const dispatcher = new EnvHttpProxyAgent();
  const hub = (HF_ENDPOINT || "https://huggingface.co").replace(/\/$/, "");
  try {
    const headers: Record<string, string> = HF_TOKEN ? { authorization: `Bearer ${HF_TOKEN}` } : {};
    // undici fails on a signal whose listeners have no limit.
    const options = { headers, dispatcher, signal: AbortSignal.any([signal]) };
    const reply = await fetch(`${hub}/${name}/resolve/main/${FILE}`, options);
    if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
    // Parsed, so that a login page is not kept in its place.
    const json = JSON.stringify(await reply.json());
    mkdirSync(dirname(path), { recursive: true });
    replaceFile(path, [json]);
    return path;
  } catch (error) {
    signal.throwIfAborted();
    throw new UsageError(
      `tokenizer ${name} is no file or folder, and Hugging Face did not give its ${FILE} (${describeError(error)}). ` +
        "Check the name, set HF_TOKEN for a gated model, or give a path.",
    );
  } finally {
    await dispatcher.destroy();
  }
}
