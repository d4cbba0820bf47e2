import type { CellSummary } from "../../judge/cell.js";
import { START_SPREAD } from "../../judge/effect.js";
import { keyOfArm, leftOutOf } from "../../read/run.js";
import { replaysSessions } from "../../read/settings.js";
import type { MachineRecord, RunFile } from "../../schema/run-file.js";
import { isLoad } from "../../schema/search.js";
import { groupBy, sumOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { armNames, capitalized, listed, numeral, percent } from "../../util/words.js";
import type { Comparison } from "../comparison.js";
import type { Analysis } from "../summary.js";
import { joined } from "../text/layout.js";
import { selectionOf } from "../text/lead.js";
import { BACKEND_NAMES } from "../text/setup-line.js";
import { cutPausesText } from "../text/summary-sentences.js";
import { procedure, type Sentence } from "./procedure.js";

const LOADS = new Map([
  ["wave", "in waves that were sent at once and awaited together"],
  ["closed", "in a closed loop that replaced each as it ended"],
  ["poisson", "in an open loop with Poisson arrivals"],
  ["constant", "in an open loop at constant intervals"],
  ["trace", "in an open loop that replayed a trace's arrivals and lengths"],
]);
const CACHING = new Map([
  ["defeat", "Every prompt began with a marker of its own, to defeat prefix caching."],
  ["shared", "Prompts shared a common prefix."],
  ["reuse", "Prompts were sent unchanged, so the server could cache them."],
]);

/** What a comparison's notes mean for its method. */
const BASES = [
  [
    "start_to_start",
    `Across server starts, intervals allow for an assumed ${percent(START_SPREAD)} of variation a start.`,
  ],
  [
    "sending_window",
    "Closed loops were judged up to their last send, and without the waits of their opening burst.",
  ],
] as const;

/** The distinct known values, with numbers in ascending order. */
function valuesOf<Item>(items: Item[], read: (item: Item) => unknown): string[] {
  const values = unique(items.map(read)).filter(
    (value) => value !== null && value !== undefined && value !== "",
  );
  if (!values.every((value) => typeof value === "number")) return values.map(String);
  return values
    .sort((a, b) => a - b)
    .map((value) => value.toLocaleString("en-US", { maximumFractionDigits: 6 }));
}

const settingValues = (cells: CellSummary[], name: keyof CellSummary): string[] =>
  valuesOf(cells, (cell) => cell[name]);

/** The phrase for a list of values, or nothing when none was recorded. */
const told = (values: string[], phrase: (list: string) => string = String): Sentence =>
  values.length > 0 && phrase(listed(values, 12));

/** A methods paragraph that says only what the files record. */
export function methodsParagraph(analysis: Analysis, comparison: Comparison | null): string {
  const { summary, files: runs } = analysis;
  const measured = analysis.cells.filter(({ source }) => !source);
  const own = measured.map((cell) => cell.summary);
  const { cells, findings } = summary;
  if (cells.length === 0) return "No stream was measured.";
  const simulated = cells.every((cell) => cell.simulated) ? "All figures" : "The figures marked [simulated]";
  const codes = unique(findings.map(({ code }) => code));
  return joined([
    summary.simulated && `${simulated} come from a simulator, not from real hardware.`,
    ...(own.length > 0
      ? [...setup(own, runs), ...workload(own), ...procedure({ ...analysis, cells: measured })]
      : []),
    selectionOf(summary),
    ...searchMethods(summary),
    stamps(measured),
    ...definitions(cells),
    ...imports(analysis.cells),
    comparison !== null &&
      `Configurations were compared with ${comparison.baseline} by t-tests on the logarithms of one value a ${valuesOf(comparison.cells, ({ unit }) => unit).join(" or ")}, ` +
        `with Holm's correction within each cell; differences under ${numeral(100 * comparison.threshold)}% were disregarded.`,
    ...BASES.map(
      ([code, sentence]) =>
        !!comparison?.cells.some(({ notes }) => notes.some((note) => note.code === code)) && sentence,
    ),
    told(codes, (list) => `The analysis raised these findings: ${list}.`),
    runs.length === 0 &&
      own.length > 0 &&
      "These results have no run.json, so hardware, versions and warm-up are not recorded.",
  ]);
}

/** What another tool measured. How it did so is not on its lines, but for the load and the first token. */
function imports(cells: Analysis["cells"]): Sentence[] {
  const byTool = groupBy(
    cells.filter(({ source }) => source),
    ({ source }) => source?.tool,
  );
  return byTool.flatMap((own) => {
    const { source } = own[0];
    const summaries = own.map(({ summary }) => summary);
    const [saved, failed] = [
      sumOf(summaries, ({ streams }) => streams),
      sumOf(summaries, (cell) => cell.failed),
    ];
    const leftOut = sumOf(own, leftOutOf);
    return [
      `The results of ${armNames(own.map(({ arm }) => arm))} were measured by ${source?.tool} and imported${told(settingValues(summaries, "model"), (list) => ` (${list})`) || ""}.`,
      !!source?.firstToken && `Its first token is ${source.firstToken}.`,
      ...workload(summaries),
      `Of the ${plural(saved, "request")} that it saved whole, ${failed === 0 ? "none" : numeral(failed)} failed${leftOut > 0 ? `; the figures lack ${numeral(leftOut)} more, which it cut off or did not save` : ""}.`,
    ];
  });
}

function workload(cells: CellSummary[]): Sentence[] {
  const of = (name: keyof CellSummary, among = cells) => settingValues(among, name);
  const loads = groupBy(cells, ({ load }) => load).map((own) =>
    joined(
      [
        LOADS.get(own[0].load ?? "") ?? (!!own[0].measured_by && `under the load "${own[0].load}"`),
        told(of("concurrency", own), (list) => `at concurrency ${list}`),
        told(of("rate", own), (list) => `at ${list} ${own[0].by_turn ? "sessions" : "requests"}/s`),
        own.some(replaysSessions) && "replaying a file's agent sessions",
        told(of("speedup", own), (list) => `at ${list} times its speed`),
        told(of("length_scale", own), (list) => `with lengths multiplied by ${list}`),
        told(of("duration_s", own), (list) => `for ${list} s a round`),
        told(of("requests", own), (list) => `for ${list} requests a round`),
      ],
      ", ",
    ),
  );
  const toldOf = (test: (cell: CellSummary) => boolean, fact: string): Sentence =>
    cells.some(test) && `${cells.every(test) ? "Requests" : "Some requests"} ${fact}.`;
  const [caching, ...others] = of("prefix_cache");
  const ranges = (name: keyof CellSummary) =>
    of(name).filter((range) => range !== "trace" && range !== "sessions");
  const limits = [
    told(of("prompt_length"), (list) => `generated prompts with a target length of ${list} tokens`),
    told(of("max_tokens"), (list) => `an output limit of ${list} tokens`),
    told(ranges("prompt_length_range"), (list) => `generated prompts with lengths drawn from ${list} tokens`),
    told(
      ranges("max_tokens_range"),
      (list) => `output limits from ${list.replace("file", "the prompts file")}`,
    ),
    told(of("text_length"), (list) => `built-in texts (${list})`),
    told(of("voice"), (list) => `the voice ${list}`),
    told(of("response_format"), (list) => `${list} audio`),
    told(of("temperature"), (list) => `temperature ${list}`),
  ].filter((part) => part !== false);
  return [
    told(loads.filter(Boolean), (list) => `Requests ran ${list}.`),
    told(limits, (list) => `They used ${list}.`),
    told(of("history"), (kinds) =>
      joined([
        "Concurrency and rates count conversations",
        told(of("turns"), (list) => `of up to ${list} turns`),
        told(of("turn_length"), (list) => `that each added ${list} tokens,`),
        told(
          [...of("think_time_s"), ...ranges("think_time_s_range")],
          (list) => `with ${list} s between turns`,
        ),
        `that carried ${kinds} replies.`,
      ]),
    ),
    cutPausesText(cells) && `There were ${cutPausesText(cells)}.`,
    told(
      of("context_depth"),
      (list) =>
        `Before each stream, ${list} tokens of its own context were put in the server's cache, untimed.`,
    ),
    others.length > 0
      ? `Prefix caching was varied (${listed(of("prefix_cache"))}).`
      : caching === "defeat" && cells.some(({ history }) => history)
        ? "Every session began with a marker of its own, so that only its own earlier turns could be cached."
        : (CACHING.get(caching ?? "") ?? false),
    cells.some(({ warm_state }) => warm_state === "cold") && "Cold rounds began before the model was loaded.",
    toldOf(
      ({ client }) => client === "sdk",
      "were timed through the official SDKs, whose overhead they include",
    ),
    toldOf(({ stream }) => stream === false, "were not streamed"),
  ];
}

function searchMethods({ searches }: Analysis["summary"]): Sentence[] {
  return [
    searches.some(({ over }) => isLoad(over)) &&
      "Loads were chosen by a search that bracketed the limit and then narrowed it; the two ends that it reports were each tested on fresh rounds.",
    searches.some(({ probes }) => probes.some(({ short }) => short)) &&
      "Shorter rounds that only bracketed it are in no figure or count.",
    searches.some(({ over }) => !isLoad(over)) &&
      "Caps or clocks were chosen by a search that fitted a local regression to shuffled blocks of rounds; the one that it reports was compared with the unrestricted card on fresh, paired rounds.",
  ];
}

function stamps(cells: Analysis["cells"]): Sentence {
  const sources = unique(cells.flatMap(({ table, okRows }) => table.texts.stamp_source.among(okRows)));
  const subject = sources.length > 1 ? "Some times" : "Times";
  return (
    sources.includes("kernel") &&
    `${subject} are those at which the client's kernel sent and received the packets.`
  );
}

function definitions(cells: CellSummary[]): Sentence[] {
  const powers = cells.flatMap(({ power }) => power ?? []);
  const gpus = powers.flatMap((power) => (power.scope === null ? power.gpus : []));
  const fields = valuesOf(gpus, (gpu) => gpu.power_field);
  return [
    cells.some((cell) => cell.ttft_ms && !cell.speech && !cell.measured_by) &&
      "Time to first token runs from writing the request to the first read that carried output, and so includes queueing.",
    cells.some((cell) => cell.decode_tok_s) &&
      "Decode speed is a stream's tokens after its first read, over the time from that read to its last.",
    cells.some((cell) => cell.itl_ms) && "Gaps between chunks are pooled over the successful streams.",
    cells.some((cell) => cell.output_tok_s) &&
      "Total throughput is the successful streams' output tokens over the time from first send to last token, summed over rounds.",
    cells.some((cell) => cell.ttft_ms && cell.speech) &&
      "Time to first audio runs from writing the request to the first read that carried a sample. A stream stalled if a player that started then would have run out of audio.",
    cells.some((cell) => cell.rtf) &&
      "The real-time factor is the time from the request to the last sample, over the audio's length. Audio throughput is the successful streams' audio over the time from first send to last sample, summed over rounds.",
    gpus.length > 0 &&
      `Energy is the GPU's power draw${told(fields, (list) => ` (${gpus.some(({ source }) => source === "nvml") ? "NVML" : "nvidia-smi"} ${list})`) || ""} integrated over the same time, idle draw included.`,
    told(
      valuesOf(powers, ({ scope }) => scope),
      (list) =>
        `${gpus.length > 0 ? "Where a meter was read, energy" : "Energy"} is that of the meter's scope (${list}), over the same time, idle draw included.`,
    ),
    told(
      valuesOf(powers, ({ lag_ms }) => lag_ms || null),
      (list) => `Power readings were moved back by the sensor's lag of ${list} ms.`,
    ),
    cells.some(({ intervals }) => Object.values(intervals).some((interval) => interval?.low)) &&
      `Quantiles are over successful streams; 95% intervals are t-intervals on the logarithms of one value a ${valuesOf(cells, ({ sampling }) => (sampling.unit === "start" ? "server start" : "round")).join(" or ")}.`,
    told(
      valuesOf(cells, ({ sampling: { precision } }) => precision && `±${numeral(100 * precision)}%`),
      (list) =>
        `Rounds were added, up to a limit, to bring them within ${list}, by Stein's two-stage rule; an interval is the wider of those from the first stage's spread and from all rounds'.`,
    ),
  ];
}

const machineText = ({ cpu, cores, memory_mib, os }: MachineRecord): string =>
  joined([cpu ?? false, plural(cores, "logical core"), `${Math.round(memory_mib / 1024)} GiB`, os], ", ");

/** What was measured, when, and on which machines. */
function setup(cells: CellSummary[], runs: RunFile[]): Sentence[] {
  const launches = runs.flatMap((run) => run.launches);
  const records = new Map(
    runs.flatMap(({ run_id, arms }) =>
      arms.map((arm) => [keyOfArm({ run_id, arm: arm.arm }), arm.server] as const),
    ),
  );
  const servers = cells.flatMap((cell) => records.get(keyOfArm(cell)) ?? []);
  const systems = groupBy(cells, ({ backend }) => backend).flatMap((own) => {
    const [{ backend }] = own;
    if (!backend) return [];
    return joined([
      BACKEND_NAMES.get(backend) ?? backend,
      told(valuesOf(own, (cell) => records.get(keyOfArm(cell))?.version)),
      told(settingValues(own, "model"), (models) => `serving ${models}`),
      told(settingValues(own, "quantization"), (kinds) => `(${kinds})`),
    ]);
  });
  const cards = valuesOf(servers, ({ gpus }) =>
    listed(
      groupBy(gpus, ({ name }) => name).map(
        ({ length, 0: { name, driver_version } }) =>
          `${length} × ${name ?? "GPU"}${driver_version ? ` (driver ${driver_version})` : ""}`,
      ),
    ),
  );
  const stated = valuesOf(
    runs.flatMap(({ arms }) => arms),
    ({ settings }) => settings.hardware as string | null,
  );
  const times = launches.flatMap((launch) => [launch.started_at, launch.ended_at]);
  const days = valuesOf(times, (time) => time?.slice(0, 10)).sort();
  const versions = valuesOf(launches, ({ client }) => client.streambench);
  const machines = valuesOf(launches, ({ client }) => `(${machineText(client)})`);
  const opening = joined([
    `We measured ${plural(unique(cells.map(({ arm }) => arm)).length, "configuration")}`,
    told(versions, (list) => `with streambench ${list}`),
    days.length > 0 && (days.length > 1 ? `from ${days[0]} to ${days.at(-1)}` : `on ${days[0]}`),
  ]);
  const deviceSetting = (name: keyof CellSummary, phrase: (list: string) => string): Sentence => {
    const some = cells.some((cell) => cell[name] === null) ? "in some configurations, " : "";
    return told(settingValues(cells, name), (list) => `${capitalized(some + phrase(list))}.`);
  };
  // The cap of cap_commands may be a CPU's.
  const power = runs.flatMap(({ arms }) => arms).some(({ settings }) => settings.cap_commands)
    ? "power"
    : "GPU power";
  const remote = servers.some(({ machine }) => machine === null);
  const where =
    servers.length === 0 || remote ? "The client ran on a machine" : "Client and server shared a machine";
  return [
    `${opening}${systems.length > 0 ? `: ${systems.join("; ")}` : ""}.`,
    told(machines, (list) => `${where} ${list}.`),
    told(stated, (list) => `The server ran on ${list}, as stated in the settings.`),
    told(cards, (list) => `The server used ${list}.`),
    deviceSetting("power_cap_w", (caps) => `${power} was capped at ${caps} W`),
    deviceSetting("clock_mhz", (clocks) => `GPU clocks were locked at ${clocks} MHz`),
  ];
}
