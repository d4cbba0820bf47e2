import type { ArgumentsCamelCase, Argv } from "yargs";
import { truth, whole, words } from "../../schema/values.js";
import { EXIT, printLines, printWarning } from "../command.js";
import { declareFlags, readFlags } from "../flags.js";
import { onEndingSignal } from "../with-display.js";

const FLAGS = {
  url: { ...words, help: "The server to forward to", options: { demandOption: true } },
  port: { ...whole(0, 65_535), default: 0, help: "Port on 127.0.0.1; 0 takes a free one" },
  out: { ...words, help: "The JSONL file to write", options: { demandOption: true } },
  keep_text: {
    ...truth,
    help: "Also keep the bodies of requests and replies; never their headers",
    options: { type: "boolean" },
  },
} as const;

export const builder = (yargs: Argv): Argv =>
  declareFlags(yargs, FLAGS).example(
    "$0 record --url 127.0.0.1:8080 --port 8090 --out mine.jsonl",
    "Point your agent at port 8090, and press Ctrl-C when it is done",
  );

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const {
    url,
    port = 0,
    out,
    keep_text,
  } = readFlags(FLAGS, args) as { url: string; port?: number; out: string; keep_text?: boolean };
  const { startRecording } = await import("../../api/record.js");
  const recorder = await startRecording({ url, port, out, keepText: keep_text, onWarning: printWarning });
  const stopped = new Promise(onEndingSignal);
  await printLines([
    `Listening on ${recorder.url}, and forwarding to ${recorder.target}. Set your client's base address:`,
    `  OPENAI_BASE_URL=${recorder.apiBase}`,
    `  ANTHROPIC_BASE_URL=${recorder.url}`,
    `  OLLAMA_HOST=${recorder.url}`,
    `${out} gets ${keep_text ? "all text, but no headers" : "times, counts and hashes, but no text"}. Ctrl-C stops.`,
  ]);
  await stopped;
  await printLines([""]);
  for await (const line of recorder.stop()) await printLines([line]);
  return EXIT.done;
}
