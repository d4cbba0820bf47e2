import type { RunFile } from "../../schema/run-file.js";
import { FATAL_CRASHES, type SearchRecord } from "../../schema/search.js";
import { countOf } from "../../util/collections.js";
import type { SummarizedCell } from "../cell-summary.js";
import type { MeasuredRound } from "../rounds.js";
import { type Outcome, type SloTest, testSlo } from "./slo-test.js";

/** One level of a search, with all that has been measured at it. */
export interface Probe {
  level: number | null;
  arm: string;
  key: string;
  /** Absent while it has no line. */
  cell: SummarizedCell | undefined;
  crashes: number;
  /** The rounds that were asked for, whatever became of them. */
  asked: Record<"all" | "confirm", number>;
  rounds: Record<"all" | "confirm", MeasuredRound[]>;
  /** Of all its rounds, which steer the search; and of those that were run to confirm, on which the answer rests. */
  tests: Record<"all" | "confirm", SloTest | null>;
}

export const crashesAt = (
  { events }: Pick<RunFile, "events">,
  { arm, cell }: { arm: string; cell: string },
): number =>
  countOf(events, (event) => event.kind === "server_crashed" && event.arm === arm && event.cell === cell);

const tested = new WeakMap<SummarizedCell, Probe["tests"]>();

/** By rising level; the card as it was found comes last. */
export function probesOf(
  search: SearchRecord,
  run: Pick<RunFile, "run_id" | "events">,
  cells: SummarizedCell[],
): Probe[] {
  const probes = search.probes.map(({ level, arm, cell: key }): Probe => {
    const cell = cells.find((each) => each.cell === key && each.arm === arm && each.run_id === run.run_id);
    const asked = search.decisions.flatMap(({ stage, rounds }) =>
      rounds.filter((round) => round.level === level).map(({ repeat }) => ({ stage, repeat })),
    );
    const fresh = new Set(asked.flatMap(({ stage, repeat }) => (stage === "confirm" ? repeat : [])));
    const all = cell?.rounds.filter(({ line }) => !line?.server_lost) ?? [];
    const confirm = all.filter(({ repeat }) => fresh.has(repeat as number));
    const test = (rounds: MeasuredRound[], least: number) =>
      cell && search.slo && rounds.length > 0 ? testSlo(cell, rounds, search.slo, least) : null;
    const tests = (cell && tested.get(cell)) ?? { all: test(all, 2), confirm: test(confirm, search.repeats) };
    if (cell) tested.set(cell, tests);
    const crashes = crashesAt(run, { arm, cell: key });
    return {
      level,
      arm,
      key,
      cell,
      crashes,
      asked: { all: asked.length, confirm: fresh.size },
      rounds: { all, confirm },
      tests,
    };
  });
  return probes.sort((a, b) => (a.level ?? Number.POSITIVE_INFINITY) - (b.level ?? Number.POSITIVE_INFINITY));
}

/** What the fresh rounds show of a load. One that has crashed the server never passes. */
export function confirmedOutcome({ crashes, tests }: Probe): Outcome {
  if (crashes >= FATAL_CRASHES) return "fail";
  const outcome = tests.confirm?.outcome ?? "undecided";
  return outcome === "pass" && crashes > 0 ? "undecided" : outcome;
}
