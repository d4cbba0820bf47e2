import type { ArmAgreement } from "../../analysis/agreement.js";
import type { Summary } from "../../analysis/analyze.js";
import type { CellSummary } from "../../analysis/cell-summary.js";
import { type ArmRef, keyOfArm, keyOfCell, Labels } from "../../analysis/labels.js";
import { energyOf, type Sweep, type SweepPoint, throughputOf } from "../../analysis/sweeps.js";
import { figure, numeral, percent } from "../../analysis/words.js";
import { groupBy, keyOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import type { Grid } from "./grid.js";
import { joined, type Section } from "./layout.js";
import { STREAMS_NEEDED, THIN_MARK } from "./summary-columns.js";

const LOAD_SHAPES: Record<string, string> = {
  wave: "closed-loop waves",
  closed: "closed loop",
  poisson: "open loop, Poisson arrivals",
  constant: "open loop, constant arrivals",
};

/** What all cells have in common, so that the table need not repeat it. */
export function workloadLine(cells: CellSummary[]): string {
  const common = <Name extends keyof CellSummary>(name: Name) =>
    unique(cells.map((cell) => cell[name])).length === 1 ? cells[0]?.[name] : null;
  const shapes = unique(cells.map(({ load, rate }) => load ?? (rate === null ? "wave" : "open loop")));
  const rounds = unique(cells.map((cell) => cell.rounds)).sort((a, b) => a - b);
  const [prompt, output, seconds] = [common("prompt_length"), common("max_tokens"), common("duration_s")];
  const parts = [
    shapes.map((shape) => (Object.hasOwn(LOAD_SHAPES, shape) ? LOAD_SHAPES[shape] : shape)).join(" and "),
    `${rounds.length > 1 ? `${rounds[0]} to ` : ""}${plural(rounds.at(-1) ?? 0, "round")}${seconds ? ` of ${numeral(seconds)} s` : ""} a cell`,
    prompt && `${numeral(prompt)} tokens in`,
    output && `up to ${numeral(output)} out`,
    common("text_length") && `the ${common("text_length")} text`,
    common("warm_state") === "cold" && "cold",
    common("stream") === false && "not streamed",
    ["shared", "reuse"].includes(common("prefix_cache") ?? "") && `prefix_cache: ${common("prefix_cache")}`,
  ];
  return `Load: ${parts.filter(Boolean).join("; ")}.`;
}

export function legend(grids: Grid[]): string {
  const thin = grids
    .flatMap(({ rows }) => rows.flatMap(({ texts }) => texts))
    .some((text) => /^[\d.,e-]+\*$/.test(text));
  const columns = grids.flatMap((grid) => grid.columns);
  const { p50, p90, p99 } = STREAMS_NEEDED;
  const keys = [
    thin && `${THIN_MARK} too few streams (p50 needs ${p50}, p90 ${p90}, p99 ${p99}).`,
    columns.some(({ group }) => group === "rtf") && "rtf is time ÷ audio: under 1 is faster than real time.",
    columns.some(({ title }) => title === "±") && "± is the 95% interval over rounds.",
  ];
  return joined(keys, "  ");
}

/** The answers that follow the tables. */
export function summarySections(summary: Summary): Section[] {
  const labels = new Labels(summary.cells);
  const speakers = new Set(summary.cells.filter((cell) => cell.speech).map(keyOfArm));
  const speaks = (arm: ArmRef) => speakers.has(keyOfArm(arm));
  const writing = (arms: ArmAgreement[]) => arms.filter((arm) => !speaks(arm));
  const { probes, measured } = summary.outputs;
  const sentences = [
    ...agreementSentences(writing(probes), "the probe prompt", labels),
    ...agreementSentences(writing(measured), "repeated prompts", labels),
    ...agreementSentences(probes.filter(speaks), "the probe prompt", labels, "audio"),
  ];
  const outputs = sentences.length > 0 ? [{ title: "Output", sentences }] : [];
  return [...sweepAnswers(summary, labels), ...goodputSection(summary, labels), ...outputs];
}

function goodputSection({ goodput, cells }: Summary, labels: Labels): Section[] {
  if (!goodput) return [];
  const objectives = unique(
    cells.flatMap((cell) => {
      const { ttft_ms, decode_tok_s } = cell.goodput?.slo ?? {};
      const limits = [
        ttft_ms && `${cell.speech ? "first audio" : "TTFT"} ≤ ${numeral(ttft_ms)} ms`,
        decode_tok_s && `decode ≥ ${numeral(decode_tok_s)} tok/s`,
      ];
      return limits.filter(Boolean).join(" and ") || [];
    }),
  );
  const varying = new Set<string>(labels.varying);
  const where = (workload: string) => {
    const parts = workload.split(",").filter((part) => varying.has(part.split("=")[0] as string));
    return parts.length > 0 ? ` (${parts.join(" ")})` : "";
  };
  const alike = groupBy(goodput.capacity, (arm) =>
    keyOf(arm.workload, arm.highest_concurrency, arm.highest_rate),
  );
  const capacities = alike.map((arms) => {
    const { highest_concurrency: concurrency, highest_rate: rate, workload } = arms[0];
    const names = labels.arms(arms);
    if (concurrency === null && rate === null)
      return `Met at no load that was tried${where(workload)}: ${names}.`;
    const load =
      concurrency === null ? `${numeral(rate as number)} requests/s` : `concurrency ${numeral(concurrency)}`;
    return `Met up to ${load}${where(workload)}: ${names}.`;
  });
  const thriftiest = goodput.most_efficient.map((best) => {
    const cell = cells.find((each) => keyOfCell(each) === keyOfCell(best));
    return `Least energy while meeting it: ${labels.cell(cell as CellSummary)}, ${figure(best.j_per_token)} J/token.`;
  });
  const title = `SLO: ${objectives.join(", or ")}, for ${percent(goodput.required_share)} of streams`;
  return [{ title, sentences: [...capacities, ...thriftiest] }];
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
    const who =
      varying.length === 0 && group.length > 1 ? `All ${numeral(group.length)} arms` : labels.arms(group);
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

/** A section for each set of arms, with a sentence for each workload. */
function sweepAnswers({ sweeps, cells }: Summary, labels: Labels): Section[] {
  const byKey = new Map(cells.map((cell) => [keyOfCell(cell), cell]));
  const families = groupBy(sweeps, ({ points }) => keyOf(points.map(keyOfArm)));
  return families.map((family) => {
    const { points } = family[0];
    const { run_id, arm } = points[0] as SweepPoint;
    const sentences = family.map((sweep) => {
      const workload = labels.workload(byKey.get(keyOfCell({ run_id, arm, cell: sweep.cell })) ?? {});
      return `${workload ? `At ${workload}, ` : ""}${sentenceOf(sweep, family.length > 3)}`;
    });
    return { title: `Power sweep of ${labels.arms(points)}`, sentences };
  });
}

function sentenceOf(sweep: Sweep, brief: boolean): string {
  const pointAt = (cap: number | null) => sweep.points.find((point) => point.power_cap_w === cap);
  const fastest = pointAt(sweep.best_throughput_cap_w) as SweepPoint;
  const thriftiest = pointAt(sweep.best_efficiency_cap_w);
  const [speedUnit, energyUnit] =
    fastest.output_tok_s === null ? ["audio s/s", "J/audio s"] : ["tok/s", "J/token"];
  const [lowest, topCap] = [sweep.lowest_cap_within_5pct_w, fastest.power_cap_w];
  const top = `${figure(throughputOf(fastest))} ${speedUnit}`;
  const speed = brief
    ? `${numeral(lowest)} W keeps 95% of the best ${speedUnit}.`
    : `${numeral(lowest)} W is the lowest cap within 5% of the best throughput (${lowest === topCap ? `its own ${top}` : `${top} at ${numeral(topCap)} W`}).`;
  const joules = thriftiest && energyOf(thriftiest);
  if (!joules)
    return brief ? speed : `${speed} Energy was not measured at enough caps to name the most efficient.`;
  const [cap, energy] = [numeral(thriftiest.power_cap_w), `${figure(joules)} ${energyUnit}`];
  if (brief) return `${cap} W is most efficient (${energy}); ${speed}`;
  const saving = 1 - joules / (energyOf(fastest) ?? joules);
  const trade = saving
    ? `, ${percent(saving)} less than at ${numeral(topCap)} W for ${percent(1 - throughputOf(thriftiest) / throughputOf(fastest))} less throughput`
    : "";
  return `${cap} W is the most efficient cap: ${energy}${trade}. ${speed}`;
}
