import type { ArgumentsCamelCase, Argv } from "yargs";
import { type Accuracy, drawGrid, type Level, measureAccuracy } from "../../api/calibrate.js";
import { MAX_CONCURRENCY } from "../../schema/settings.js";
import { choice, decimal, whole } from "../../schema/values.js";
import { painter, wantsColor, wrap } from "../../util/terminal.js";
import { plural } from "../../util/text.js";
import { EXIT, printResult } from "../command.js";
import { declareFlags, readFlags } from "../flags.js";
import { withDisplay } from "../with-display.js";

const FLAGS = {
  concurrency: {
    ...whole(1, MAX_CONCURRENCY),
    isList: true,
    default: [1, 16, 64, 256, 1024],
    help: "The levels to try",
  },
  decode_tok_s: { ...decimal(1, 10_000), default: 50, help: "Each stream's speed; use about your server's" },
  tolerance_ms: {
    ...decimal(0.001, 10_000, "ms"),
    default: 2,
    help: "The median TTFT error that you accept",
  },
  client: { ...choice("wire", "sdk"), default: "wire", help: "The client to measure" },
  format: { ...choice("table", "json"), default: "table", help: "How to print the result" },
};

export function builder(yargs: Argv): Argv {
  return declareFlags(yargs, FLAGS)
    .usage(
      "$0 calibrate\n\nMeasure this machine's timing error against the simulator, and print the highest concurrency and chunk rate to trust.",
    )
    .example("$0 calibrate", "Takes about a minute")
    .example("$0 calibrate --concurrency 64 --decode-tok-s 200", "One level, at a fast server's pace");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const flags = readFlags(FLAGS, args);
  const setup = {
    concurrency: flags.concurrency as number[],
    decodeTokS: flags.decode_tok_s as number,
    toleranceMs: flags.tolerance_ms as number,
    client: flags.client as "wire" | "sdk",
  };
  return withDisplay({}, async (display, signal) => {
    const onLevel = (concurrency: number, speed: number): void =>
      display.say(`Trying concurrency ${concurrency} at ${speed} tok/s`);
    const accuracy = await measureAccuracy({ ...setup, signal, onLevel });
    await display.close();
    await printResult(`${flags.format === "json" ? JSON.stringify(accuracy, null, 2) : table(accuracy)}\n`);
    return EXIT.done;
  });
}

const figure = (value: number | null): string => value?.toFixed(value < 10 ? 3 : 1) ?? "-";
const rate = (value: number | null): string =>
  value?.toLocaleString("en-US", { maximumSignificantDigits: 3 }) ?? "-";
const COLUMNS: [group: string | undefined, title: string, text: (level: Level) => string][] = [
  [undefined, "concurrency", (level) => String(level.concurrency)],
  [undefined, "chunks/s", (level) => rate(level.chunks_per_s)],
  [undefined, "ok/total", (level) => `${level.streams - level.failed}/${level.streams}`],
  ["TTFT error ms", "p50", (level) => figure(level.ttft_error_p50_ms)],
  ["TTFT error ms", "p99", (level) => figure(level.ttft_error_p99_ms)],
  ["decode error %", "p50", (level) => figure(level.decode_error_p50_pct)],
  ["gap error ms", "p99", (level) => figure(level.gap_error_p99_ms)],
  [undefined, "trusted", (level) => (level.gaps_trusted ? "yes" : level.trusted ? "but for gaps" : "no")],
];

/** With the highest level as its example, or if that was trusted, with a higher one. */
export function workersFor(trusted: number, top: number): string {
  const streams = top > trusted ? top : 4 * top;
  return `For more, use a worker and a core for each ${plural(trusted, "stream")}: workers: ${Math.ceil(streams / trusted)} for ${streams.toLocaleString("en-US")}.`;
}

function table(accuracy: Accuracy): string {
  const { levels, fast_levels, tolerance, decode_tok_s, highest_trusted_concurrency: highest } = accuracy;
  const { highest_trusted_chunks_per_s: inAll, highest_trusted_chunks_per_s_a_stream: alone } = accuracy;
  const columns = COLUMNS.map(([group, title]) => ({ group, title, align: "right" as const }));
  const rows = [...levels, ...fast_levels].map((level) => ({
    texts: COLUMNS.map(([, , text]) => text(level)),
  }));
  const verdict =
    highest === null
      ? "No concurrency is within the tolerance. Close other programs, or raise --tolerance-ms."
      : `Highest concurrency to trust: ${highest}${levels.at(-1)?.concurrency === highest ? " (the highest tried)" : ""}.`;
  const method =
    `Trusted means a TTFT error within ${tolerance.ttft_p50_ms} ms at the median and ${tolerance.ttft_p99_ms} ms at p99, and a decode ` +
    `error within ${tolerance.decode_p50_pct}%; for gaps, a p99 error within ${100 * tolerance.gap_p99_share}% of the gap. The simulator shares this machine, so its own delays count against us.`;
  return [
    `Error against a SIMULATED server's own log, at ${decode_tok_s} tok/s a stream and then faster. Stamps: ${levels[0]?.stamp_source ?? "none"}.\n`,
    ...drawGrid({ columns, rows }, painter(wantsColor())),
    "",
    verdict,
    ...(highest === null ? [] : [workersFor(highest, (levels.at(-1) as Level).concurrency)]),
    inAll === null
      ? "No chunk rate is within the tolerance."
      : `Highest chunk rate to trust, of those tried: ${rate(inAll)} a second in all, ${rate(alone)} on one stream.`,
    ...wrap(method),
  ].join("\n");
}
