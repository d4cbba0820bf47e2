import { turnsOf } from "../../figures/estimate.js";
import type { JudgedCell } from "../../judge/cell.js";
import { keyOfArm } from "../../read/run.js";
import type { RunFile } from "../../schema/run-file.js";
import { countOf, groupBy, sumOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { armNames, listed, numeral } from "../../util/words.js";
import type { Analysis } from "../summary.js";

export type Sentence = string | false;

/** "3 rounds", or "3 to 5 rounds". */
function ranged(counts: number[], noun: string): string {
  const [least, ...more] = unique(counts).sort((a, b) => a - b) as [number, ...number[]];
  return more.length > 0
    ? `${numeral(least)} to ${plural(more.at(-1) as number, noun)}`
    : plural(least, noun);
}

/** How the rounds were run, by what the files show of it rather than by what the plan asked for. */
export function procedure({ cells, files: runs, warmUps, summary }: Analysis): Sentence[] {
  const total = (
    name: "streams" | "failed" | "streams_excluded" | "rounds_abandoned" | "crashes" | "failed_in_crashes",
  ) => sumOf(cells, (cell) => cell.summary[name]);
  const arms = groupBy(cells, keyOfArm);
  const redone = sumOf(cells, ({ crashedRounds }) => crashedRounds.length);
  const failed = total("failed");
  const unfinished = unique(runs.map(({ status }) => status)).filter((status) => status !== "complete");
  const waves = arms
    .filter((own) => own.some(({ record, settings }) => record && settings.warm_state !== "cold"))
    .map(([cell]) => warmUps.get(keyOfArm(cell))?.size ?? 0);
  const unwarmed = sumOf(cells, ({ rounds }) => countOf(rounds, ({ line }) => line?.warmup_failed === true));
  return [
    `Each configuration and workload had ${ranged(
      cells.map(({ rounds }) => rounds.length),
      "measured round",
    )}.`,
    ...unique(groupBy(cells, ({ run_id }) => run_id).map((own) => order(own, runs))),
    unique(cells.map(({ run_id }) => run_id)).length > 1 && "The results come from separate runs.",
    waves.length > 0 &&
      (waves.some(Boolean)
        ? `Each configuration had ${ranged(waves, "unmeasured warm-up wave")} in all.`
        : "No warm-up is recorded."),
    unwarmed > 0 && `The warm-up failed before ${plural(unwarmed, "round")}.`,
    starts(arms),
    slots(arms.map(([cell]) => cell)),
    `Of ${plural(total("streams"), "request")}, ${failed === 0 ? "none" : numeral(failed)} failed${total("crashes") > 0 ? " in the rounds that were kept" : ""}.`,
    total("crashes") > 0 &&
      `The server crashed ${total("crashes") === 1 ? "once" : `${numeral(total("crashes"))} times`}${redone > 0 ? `; the figures leave out the ${plural(redone, "round")} that this cut short, in which ${plural(total("failed_in_crashes"), "request")} failed` : ""}.`,
    total("streams_excluded") > 0 &&
      `Rounds that were cut short or paused were left out (${plural(total("streams_excluded"), "request")}).`,
    total("rounds_abandoned") > redone &&
      `Interrupted rounds were set aside (${numeral(total("rounds_abandoned") - redone)}).`,
    unfinished.length > 0 && `The run did not finish (status: ${listed(unfinished)}).`,
    ...unique(
      summary.fidelity.flatMap(({ is_reference, reference, positions, prompts }) =>
        is_reference && positions && prompts
          ? `Outside the timed rounds, ${reference} continued ${plural(prompts, "raw prompt")} greedily, and at ${plural(positions, "position")} each model was asked for its likeliest next tokens, up to 20. ` +
            "The KL divergence from the reference is a lower bound, as all tokens that are not in both lists count as one outcome. Its intervals, and those of top-1 agreement, are over prompts."
          : [],
      ),
    ),
  ];
}

/** The order of one run's arms, as its rounds record it. */
function order(cells: JudgedCell[], files: RunFile[]): Sentence {
  const file = files.find(({ run_id }) => run_id === cells[0]?.run_id);
  const arms = groupBy(cells, ({ arm }) => arm);
  if (arms.length < 2) return file !== undefined && `The plan's seed was ${file.plan_seed}.`;
  if (file?.shard) return "The configurations were shared out among separate processes.";
  const lines = cells.flatMap(({ rounds }) => rounds.map(({ line }) => line));
  if (lines.some((line) => line?.interleave_id === undefined)) return false;
  const groups = unique(lines.map((line) => line?.interleave_id ?? line?.arm));
  if (lines.every((line) => !line?.interleave_id))
    return cells.some(turnsOf)
      ? "The servers took turns, start by start."
      : "The configurations ran one after another, so any drift between them counts as their difference.";
  const turns = `took turns within each repeat, in shuffled order${file ? ` (seed ${file.plan_seed})` : ""}`;
  return groups.length === 1
    ? `The configurations ${turns}.`
    : `The configurations ran in ${numeral(groups.length)} groups; only those of one group ${turns}.`;
}

function starts(arms: JudgedCell[][]): Sentence {
  const startsOf = (cells: JudgedCell[]) =>
    unique(cells.flatMap(({ rounds }) => rounds.flatMap(({ line }) => line?.server_start_id ?? [])));
  const managed = arms.filter((cells) => startsOf(cells).length > 0);
  if (managed.length === 0)
    return arms.flat().some(({ record }) => record) && "The servers were already running.";
  const subject =
    managed.length < arms.length
      ? "Each configuration whose server streambench started"
      : "Each configuration";
  const each = ranged(
    managed.map((cells) => startsOf(cells).length),
    "server start",
  );
  return `${subject} was measured on ${each}${arms.length > 1 ? `, of ${numeral(startsOf(managed.flat()).length)} in all` : ""}.`;
}

function slots(arms: JudgedCell[]): Sentence {
  const told = arms.filter(({ server }) => server?.slots);
  const groups = groupBy(told, ({ server }) => server?.slots);
  const isCommon = groups.length === 1 && told.length === arms.length;
  const counts = groups.map(
    (own) =>
      plural(own[0].server?.slots as number, "slot") +
      (isCommon ? "" : ` (${armNames(own.map(({ arm }) => arm))})`),
  );
  return counts.length > 0 && `The server had ${listed(counts, 8)}.`;
}
