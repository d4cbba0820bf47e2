import type { ArgumentsCamelCase, Argv } from "yargs";
import type { Accuracy, Level } from "../../api/calibrate.js";
import { drawGrid } from "../../report/text/grid.js";
import { SETTINGS } from "../../schema/settings.js";
import { decimal, type Value } from "../../schema/values.js";
import { UsageError } from "../../util/errors.js";
import { painter, wantsColor, wrap } from "../../util/terminal.js";
import { lastValue, printResult } from "../analysis-io.js";
import { EXIT } from "../command.js";
import { withDisplay } from "../with-display.js";

export function builder(yargs: Argv): Argv {
  const text = { type: "string", requiresArg: true, coerce: lastValue } as const;
  return yargs
    .usage(
      "$0 calibrate\n\nMeasure this machine's timing error against the simulator, and print the highest concurrency to trust.",
    )
    .options({
      concurrency: { ...text, default: "1,16,64,256,1024", describe: "The levels to try" },
      "decode-tok-s": { ...text, default: "50", describe: "Each stream's speed; use about your server's" },
      "tolerance-ms": { ...text, default: "2", describe: "The median TTFT error that you accept" },
      client: { ...text, choices: ["wire", "sdk"], default: "wire", describe: "The client to measure" },
      format: { ...text, choices: ["table", "json"], default: "table", describe: "How to print the result" },
    })
    .example("$0 calibrate", "Takes about half a minute")
    .example("$0 calibrate --concurrency 64 --decode-tok-s 200", "One level, at a fast server's pace");
}

function numberFlag(flag: string, value: Value, written: unknown): number {
  const parsed = value.schema.safeParse(value.coerce(written));
  if (parsed.success) return parsed.data as number;
  throw new UsageError(`--${flag} must be ${value.expects}, not ${JSON.stringify(written)}.`);
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const setup = {
    concurrency: String(args.concurrency)
      .split(",")
      .map((level) => numberFlag("concurrency", SETTINGS.concurrency, level)),
    decodeTokS: numberFlag("decode-tok-s", decimal(1, 10_000), args.decodeTokS),
    toleranceMs: numberFlag("tolerance-ms", decimal(0.001, 10_000, "ms"), args.toleranceMs),
    client: args.client as "wire" | "sdk",
  };
  const { measureAccuracy } = await import("../../api/calibrate.js");
  return withDisplay({}, async (display, signal) => {
    const onLevel = (concurrency: number): void => display.say(`Trying concurrency ${concurrency}`);
    const accuracy = await measureAccuracy({ ...setup, signal, onLevel });
    await display.close();
    await printResult(`${args.format === "json" ? JSON.stringify(accuracy, null, 2) : table(accuracy)}\n`);
    return EXIT.done;
  });
}

const figure = (value: number | null): string => value?.toFixed(value < 10 ? 3 : 1) ?? "-";
const COLUMNS: [group: string | undefined, title: string, text: (level: Level) => string][] = [
  [undefined, "concurrency", (level) => String(level.concurrency)],
  [undefined, "ok/total", (level) => `${level.streams - level.failed}/${level.streams}`],
  ["TTFT error ms", "p50", (level) => figure(level.ttft_error_p50_ms)],
  ["TTFT error ms", "p99", (level) => figure(level.ttft_error_p99_ms)],
  ["decode error %", "p50", (level) => figure(level.decode_error_p50_pct)],
  [undefined, "trusted", (level) => (level.trusted ? "yes" : "no")],
];

function table({ levels, tolerance, decode_tok_s, highest_trusted_concurrency: highest }: Accuracy): string {
  const columns = COLUMNS.map(([group, title]) => ({ group, title, align: "right" as const }));
  const rows = levels.map((level) => ({ texts: COLUMNS.map(([, , text]) => text(level)) }));
  const verdict =
    highest === null
      ? "No concurrency is within the tolerance. Close other programs, or raise --tolerance-ms."
      : `Highest concurrency to trust: ${highest}${levels.at(-1)?.concurrency === highest ? " (the highest tried)" : ""}.`;
  const method =
    `Trusted means a TTFT error within ${tolerance.ttft_p50_ms} ms at the median and ${tolerance.ttft_p99_ms} ms at p99, and a decode ` +
    `error within ${tolerance.decode_p50_pct}%. The simulator shares this machine, so its own delays count against us.`;
  return [
    `Error against a SIMULATED server's own log, at ${decode_tok_s} tok/s a stream.\n`,
    ...drawGrid({ columns, rows }, painter(wantsColor())),
    "",
    verdict,
    ...wrap(method),
  ].join("\n");
}
