import type { ArmAgreement } from "../../figures/agreement.js";
import type { CellSummary } from "../../judge/cell.js";
import { type ArmRef, keyOfArm } from "../../read/run.js";
import { replaysSessions } from "../../read/settings.js";
import { groupBy, sumOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { capitalized, figure, listed, numeral } from "../../util/words.js";
import { Labels } from "../labels.js";
import type { Summary } from "../summary.js";
import { cacheSections } from "./cache-sentences.js";
import { costSections, powerScopes } from "./cost-sentences.js";
import { ESTIMATE_MARK } from "./delivery-grids.js";
import { fidelitySections } from "./fidelity-sentences.js";
import type { Grid } from "./grid.js";
import { historySections } from "./history-sentences.js";
import { joined, type Section } from "./layout.js";
import { precisionSections } from "./precision-sentences.js";
import { searchSections } from "./search-sentences.js";
import { sloSections } from "./slo-sentences.js";
import { sweepSections } from "./sweep-sentences.js";

const LOAD_SHAPES: Record<string, string> = {
  wave: "closed-loop waves",
  closed: "closed loop",
  poisson: "open loop, Poisson arrivals",
  constant: "open loop, constant arrivals",
  trace: "open loop, a replayed trace",
};

/** What all cells have in common, so that the table need not repeat it. */
export function workloadLine(cells: CellSummary[]): string {
  const common = <Name extends keyof CellSummary>(name: Name) =>
    unique(cells.map((cell) => cell[name])).length === 1 ? cells[0]?.[name] : null;
  const shapes = unique(cells.map(({ load, rate }) => load ?? (rate === null ? "wave" : "open loop")));
  const rounds = unique(cells.map((cell) => cell.rounds)).sort((a, b) => a - b);
  const seconds = common("duration_s");
  // As the server counted them, which may not be what was asked for.
  const [prompt, output] = (["prompt_tokens", "completion_tokens"] as const).map((name) => {
    const means = cells
      .flatMap((cell) => (cell[name] ? Math.round(cell[name].mean) : []))
      .sort((a, b) => a - b);
    return unique([...means.slice(0, 1), ...means.slice(-1)])
      .map(numeral)
      .join(" to ");
  });
  const parts = [
    shapes.map((shape) => (Object.hasOwn(LOAD_SHAPES, shape) ? LOAD_SHAPES[shape] : shape)).join(" and "),
    `${rounds.length > 1 ? `${rounds[0]} to ` : ""}${plural(rounds.at(-1) ?? 0, "round")}${seconds ? ` of ${numeral(seconds)} s` : ""}${common("requests") ? ` of ${plural(common("requests") as number, "request")}` : ""} a cell`,
    (prompt || output) &&
      `on average ${listed([prompt && `${prompt} tokens in`, output && `${output}${prompt ? "" : " tokens"} out`].filter(Boolean) as string[])}`,
    (common("length_scale") ?? 1) !== 1 && `lengths × ${common("length_scale")}`,
    cells.every(({ history }) => history) &&
      `${common("turns") ? plural(common("turns") as number, "turn") : cells.every(replaysSessions) ? "a file's sessions" : "conversations"}${common("history") ? ` with ${common("history")} replies` : ""}`,
    common("think_time_s") && `${numeral(common("think_time_s") as number)} s between turns`,
    !cells.some(replaysSessions) &&
      common("think_time_s_range") &&
      `${common("think_time_s_range")} s between turns`,
    cutPausesText(cells),
    (common("shared_prefixes") ?? 1) > 1 && `${numeral(common("shared_prefixes") as number)} shared prefixes`,
    common("context_depth") && `on top of a context of ${plural(common("context_depth") as number, "token")}`,
    common("text_length") && `the ${common("text_length")} text`,
    common("warm_state") === "cold" && "cold",
    common("stream") === false && "not streamed",
    ["shared", "reuse"].includes(common("prefix_cache") ?? "") && `prefix_cache: ${common("prefix_cache")}`,
  ];
  return `Load: ${parts.filter(Boolean).join("; ")}.`;
}

/** Shorter pauses raise the load that each agent makes, and give a cache less time to forget. */
export function cutPausesText(cells: CellSummary[]): string | false {
  const cut = cells.filter(({ delivery }) => delivery.sessions?.pauses_cut);
  const total = (name: "pauses_cut" | "pause_cut_s") =>
    sumOf(cut, ({ delivery }) => delivery.sessions?.[name] ?? 0);
  const limits = listed(unique(cut.map(({ max_pause_s }) => numeral(max_pause_s ?? 0))));
  return (
    cut.length > 0 &&
    `${plural(total("pauses_cut"), "pause")} cut to ${limits} s, by ${figure(total("pause_cut_s"))} s in all`
  );
}

/** What the cells' intervals take one value of. */
export const unitsText = (cells: CellSummary[]): string =>
  unique(cells.map(({ sampling }) => (sampling.unit === "start" ? "server starts" : "rounds"))).join(" or ");

export function legend(grids: Grid[], cells: CellSummary[]): string {
  const texts = grids.flatMap(({ rows }) => rows.flatMap((row) => row.texts));
  const columns = grids.flatMap((grid) => grid.columns);
  const medians = ["prefill", "decode", "reply"].filter((name) =>
    columns.some(({ group }) => group === name),
  );
  const keys = [
    columns.some(({ group }) => group === "rtf") && "rtf is time ÷ audio: under 1 is faster than real time.",
    medians.includes("decode") && `${capitalized(listed(medians))} are the median stream's.`,
    columns.some(({ group }) => group === "user") &&
      "user tok/s is output over the time that its requests took.",
    cells.some(({ tool_call_share, ttft_ms, ok }) => tool_call_share && (ttft_ms?.count ?? 0) < ok) &&
      "A tool call that the server held until it was whole has no TTFT or decode speed.",
    columns.some(({ group }) => group === "an answer") && "An answer is the mean finished one.",
    columns.some(({ group }) => group === "cost") &&
      `$/M is for a million output tokens${cells.some(({ price }) => price?.per_kwh) ? `, with the energy of ${powerScopes(cells)}` : ""}.`,
    columns.some(({ title }) => title === "$/k") && "$/k is for a thousand answers.",
    columns.some(({ group }) => group === "per kW") && `The kW are those of ${powerScopes(cells)}.`,
    columns.some(({ title }) => title === "±") && `± is the 95% interval over ${unitsText(cells)}.`,
    texts.some((text) => /^×[\d.,]+$/.test(text)) && "×2 is from half to twice the figure.",
    columns.some(({ title }) => title === "most") &&
      "most is what the workload lets a cache serve, the chat template aside.",
    columns.some(({ title }) => ["waiting", "KV"].includes(title)) &&
      "waiting and KV are the most that a sample showed; queue ms is a mean.",
    texts.some((text) => /^~[\d.]+%$/.test(text)) &&
      `${ESTIMATE_MARK} is estimated from prefill times, and reads low.`,
  ];
  return joined(keys, "  ");
}

/** Every answer in full. */
export function summarySections(summary: Summary): Section[] {
  const labels = new Labels(summary.cells);
  const speakers = new Set(summary.cells.filter((cell) => cell.speech).map(keyOfArm));
  const speaks = (arm: ArmRef) => speakers.has(keyOfArm(arm));
  // That two texts differ says little once it is known by how much the models do.
  const scored = new Set(summary.fidelity.filter(({ reason }) => reason === null).map(keyOfArm));
  const writing = (arms: ArmAgreement[]) => {
    const writers = arms.filter((arm) => !speaks(arm));
    return writers.every((arm) => scored.has(keyOfArm(arm))) ? [] : writers;
  };
  const { probes, measured } = summary.outputs;
  const sentences = [
    ...agreementSentences(writing(probes), "the probe prompt", labels),
    ...agreementSentences(writing(measured), "repeated prompts", labels),
    ...agreementSentences(probes.filter(speaks), "the probe prompt", labels, "audio"),
  ];
  const outputs = sentences.length > 0 ? [{ title: "Output", sentences }] : [];
  return [
    ...historySections(summary, labels),
    ...searchSections(summary),
    ...fidelitySections(summary, labels),
    ...sweepSections(summary, labels),
    ...sloSections(summary, labels),
    ...costSections(summary, labels),
    ...precisionSections(summary, labels),
    ...cacheSections(summary, labels),
    ...outputs,
  ];
}

function agreementSentences(
  arms: ArmAgreement[],
  prompts: string,
  labels: Labels,
  output = "text",
): string[] {
  const varying = arms.filter((arm) => arm.group === null);
  const groups = groupBy(arms, (arm) => arm.group).filter(([{ group }]) => group !== null);
  const sentences: string[] = [];
  if (groups.length === 1 && groups[0]) {
    const [group] = groups;
    const isRepeated = unique(group.map(({ arm }) => arm)).length < group.length;
    const all = isRepeated ? "All runs" : `All ${numeral(group.length)} arms`;
    const who = varying.length === 0 && group.length > 1 ? all : labels.arms(group);
    const steady = group.every((arm) => arm.agrees_with_itself);
    if (steady || group.length > 1)
      sentences.push(`${who} gave the same ${output} to ${prompts}${steady ? " every time" : ""}.`);
  } else if (groups.length > 1) {
    sentences.push(`By their ${output} for ${prompts}, the arms form ${groups.length} groups:`);
    sentences.push(...groups.map((group, index) => `(${index + 1}) ${labels.arms(group)}`));
  }
  if (varying.length > 0) {
    sentences.push(
      `${labels.arms(varying)} gave differing ${output === "text" ? "texts" : output} to ${prompts}, so a difference from another arm proves nothing.`,
    );
  }
  return sentences;
}
