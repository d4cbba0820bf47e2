import type { Analysis } from "../../../analysis/analyze.js";
import type { CellSummary } from "../../../analysis/cell-summary.js";
import { groupBy, sumOf, unique } from "../../../analysis/collections.js";
import type { Comparison } from "../../../analysis/compare/comparison.js";
import { listed, numeral } from "../../../analysis/words.js";
import type { RunFile } from "../../../schema/run-file.js";
import { plural } from "../../../util/text.js";
import { joined } from "../../text/layout.js";
import type { Sentence } from "./phrases.js";
import { settingValues, told, valuesOf } from "./phrases.js";
import { setup } from "./setup.js";

const LOADS = new Map([
  ["wave", "in waves that were sent at once and awaited together"],
  ["closed", "in a closed loop that replaced each as it ended"],
  ["poisson", "in an open loop with Poisson arrivals"],
  ["constant", "in an open loop at constant intervals"],
]);
const CACHING = new Map([
  ["defeat", "Every prompt began with a random prefix, to defeat prefix caching."],
  ["shared", "Prompts shared a common prefix."],
  ["reuse", "Prompts were sent unchanged, so the server could cache them."],
]);

/** A methods paragraph that says only what the files record. */
export function methodsParagraph({ summary, runs }: Analysis, comparison: Comparison | null): string {
  const { cells, findings } = summary;
  if (cells.length === 0) return "No stream was measured.";
  const simulated = cells.every((cell) => cell.simulated) ? "All figures" : "The figures marked [simulated]";
  return joined([
    summary.simulated && `${simulated} come from a simulator, not from real hardware.`,
    ...setup(cells, runs),
    ...workload(cells),
    ...procedure(cells, runs),
    ...definitions(cells),
    comparison !== null &&
      `Configurations were compared with ${comparison.baseline} by t-tests on the logarithms of one value a ${valuesOf(comparison.cells, ({ unit }) => unit).join(" or ")}, ` +
        `with Holm's correction within each cell; differences under ${numeral(100 * comparison.threshold)}% were disregarded.`,
    told(
      unique(findings.map(({ code }) => code)),
      (codes) => `The analysis raised these findings: ${codes}.`,
    ),
    runs.length === 0 &&
      "These results have no run.json, so hardware, versions and warm-up are not recorded.",
  ]);
}

function workload(cells: CellSummary[]): Sentence[] {
  const of = (name: keyof CellSummary, among = cells) => settingValues(among, name);
  const loads = groupBy(cells, ({ load }) => load).map((own) =>
    joined(
      [
        LOADS.get(own[0].load ?? "") ?? false,
        told(of("concurrency", own), (list) => `at concurrency ${list}`),
        told(of("rate", own), (list) => `at ${list} requests/s`),
        told(of("duration_s", own), (list) => `for ${list} s a round`),
      ],
      ", ",
    ),
  );
  const [caching, ...others] = of("prefix_cache");
  const limits = [
    told(of("prompt_length"), (list) => `generated prompts with a target length of ${list} tokens`),
    told(of("max_tokens"), (list) => `an output limit of ${list} tokens`),
    told(of("text_length"), (list) => `built-in texts (${list})`),
    told(of("voice"), (list) => `the voice ${list}`),
    told(of("response_format"), (list) => `${list} audio`),
    told(of("temperature"), (list) => `temperature ${list}`),
  ].filter((part) => part !== false);
  return [
    told(loads.filter(Boolean), (list) => `Requests ran ${list}.`),
    told(limits, (list) => `They used ${list}.`),
    others.length > 0
      ? `Prefix caching was varied (${listed(of("prefix_cache"))}).`
      : (CACHING.get(caching ?? "") ?? false),
    cells.some(({ warm_state }) => warm_state === "cold") && "Cold rounds began before the model was loaded.",
    toldOf(
      cells,
      ({ client }) => client === "sdk",
      "were timed through the official SDKs, whose overhead they include",
    ),
    toldOf(cells, ({ stream }) => stream === false, "were not streamed"),
  ];
}

const toldOf = (cells: CellSummary[], test: (cell: CellSummary) => boolean, fact: string): Sentence =>
  cells.some(test) && `${cells.every(test) ? "Requests" : "Some requests"} ${fact}.`;

function procedure(cells: CellSummary[], runs: RunFile[]): Sentence[] {
  const total = (name: "streams" | "failed" | "streams_excluded" | "rounds_abandoned") =>
    sumOf(cells, (cell) => cell[name]);
  const rounds = valuesOf(cells, (cell) => cell.rounds);
  const arms = runs.flatMap((run) => run.arms);
  const warmups = valuesOf(arms, ({ settings }) => settings.warmup);
  const orders = valuesOf(runs, ({ order, plan_seed }) =>
    order === "shuffled" ? `shuffled order (seed ${plan_seed})` : "the order listed",
  );
  const unfinished = valuesOf(runs, ({ status }) => (status === "complete" ? null : status));
  const counted = (list: string, noun: string) => `${list} ${noun}${list === "1" ? "" : "s"}`;
  return [
    `Each configuration and workload had ${counted(rounds.length > 1 ? `${rounds[0]} to ${rounds.at(-1)}` : `${rounds[0]}`, "measured round")}${told(orders, (list) => `, in ${list}`) || ""}.`,
    cells.some(({ warm_state }) => warm_state !== "cold") &&
      told(warmups, (list) =>
        list === "0" ? "There was no warm-up." : `Warm-up was ${counted(list, "unmeasured round")}.`,
      ),
    `Of ${plural(total("streams"), "request")}, ${total("failed") === 0 ? "none" : numeral(total("failed"))} failed.`,
    total("streams_excluded") > 0 &&
      `Rounds that were cut short were left out (${plural(total("streams_excluded"), "request")}).`,
    total("rounds_abandoned") > 0 &&
      `Interrupted rounds were set aside (${numeral(total("rounds_abandoned"))}).`,
    told(unfinished, (list) => `The run did not finish (status: ${list}).`),
  ];
}

function definitions(cells: CellSummary[]): Sentence[] {
  const powers = cells.flatMap(({ power }) => power ?? []);
  const gpus = powers.flatMap((power) => power.gpus);
  const fields = valuesOf(gpus, (gpu) => gpu.power_field);
  return [
    cells.some((cell) => cell.ttft_ms && !cell.speech) &&
      "Time to first token runs from writing the request to the first read that carried output, and so includes queueing.",
    cells.some((cell) => cell.decode_tok_s) &&
      "Decode speed is a stream's tokens after its first read, over the time from that read to its last.",
    cells.some((cell) => cell.output_tok_s) &&
      "Total throughput is the successful streams' output tokens over the time from first send to last token, summed over rounds.",
    cells.some((cell) => cell.ttft_ms && cell.speech) &&
      "Time to first audio runs from writing the request to the first read that carried a sample. A stream stalled if a player that started then would have run out of audio.",
    cells.some((cell) => cell.rtf) &&
      "The real-time factor is the time from the request to the last sample, over the audio's length. Audio throughput is the successful streams' audio over the time from first send to last sample, summed over rounds.",
    powers.length > 0 &&
      `Energy is the GPU's power draw${told(fields, (list) => ` (nvidia-smi ${list})`) || ""} integrated over the same time, idle draw included.`,
    cells.some(({ intervals }) => Object.values(intervals).some((interval) => interval?.low)) &&
      "Quantiles are over successful streams; 95% intervals are t-intervals on the logarithms of one value a round.",
  ];
}
