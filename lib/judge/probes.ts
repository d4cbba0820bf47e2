import { estimatesOf } from "../figures/cell-summary.js";
import { withRounds } from "../read/run.js";
import type { RunFile } from "../schema/run-file.js";
import { FATAL_CRASHES, type SearchRecord } from "../schema/search.js";
import { countOf, sumOf } from "../util/collections.js";
import type { JudgedCell } from "./cell.js";
import { canJudge, type Outcome, type SloTest, testSlo } from "./slo.js";

/** One level of a search, with all that has been measured at it. */
export interface Probe {
  level: number | null;
  arm: string;
  key: string;
  /** Its rounds are shorter than the search's, so they steer it and are no part of its answer. */
  isShort: boolean;
  /** Absent while it has no line. */
  cell: JudgedCell | undefined;
  crashes: number;
  /** The rounds that were asked for, whatever became of them. */
  asked: Record<"all" | "confirm", number>;
  /** The cell with all its rounds, which steer the search; and with those that were run to confirm. Null without any. */
  parts: Record<"all" | "confirm", JudgedCell | null>;
  tests: Record<"all" | "confirm", SloTest | null>;
}

export const crashesAt = (
  { events }: Pick<RunFile, "events">,
  { arm, cell }: { arm: string; cell: string },
): number =>
  countOf(events, (event) => event.kind === "server_crashed" && event.arm === arm && event.cell === cell);

const ROUNDS_TO_FAIL = 3;

/** Most probes stay the same from one decision to the next. */
const tested = new WeakMap<JudgedCell, Pick<Probe, "parts" | "tests">>();

function testsOf(
  cell: JudgedCell | undefined,
  fresh: Set<unknown>,
  { slo, repeats }: SearchRecord,
): Pick<Probe, "parts" | "tests"> {
  const kept = cell?.rounds.filter(({ line }) => !line?.server_lost) ?? [];
  const [all = null, confirm = null] = [kept, kept.filter(({ repeat }) => fresh.has(repeat))].map(
    (rounds) => {
      const part = cell && rounds.length > 0 ? withRounds(cell, rounds) : null;
      return part && { ...part, estimates: estimatesOf(part) };
    },
  );
  function test(part: JudgedCell | null, leastRounds: number): SloTest | null {
    const found = part && slo && canJudge(part, slo) ? testSlo(part, slo) : null;
    // Only a miss is told from fewer rounds.
    const toFail = found?.isGrossMiss ? 2 : Math.min(leastRounds, ROUNDS_TO_FAIL);
    return found && found.rounds < (found.outcome === "fail" ? toFail : leastRounds)
      ? { ...found, outcome: "undecided" }
      : found;
  }
  return { parts: { all, confirm }, tests: { all: test(all, 2), confirm: test(confirm, repeats) } };
}

/** By rising level, full rounds before short ones; the card as it was found comes last. */
export function probesOf(
  search: SearchRecord,
  run: Pick<RunFile, "run_id" | "events">,
  cells: JudgedCell[],
): Probe[] {
  const probes = search.probes.map(({ level, arm, cell: key, short }): Probe => {
    const cell = cells.find((each) => each.cell === key && each.arm === arm && each.run_id === run.run_id);
    const asked = search.decisions.flatMap(({ stage, rounds }) =>
      rounds
        .filter((round) => round.level === level && round.short === short)
        .map(({ repeat }) => ({ stage, repeat })),
    );
    const fresh = new Set(asked.flatMap(({ stage, repeat }) => (stage === "confirm" ? repeat : [])));
    const own = (cell && tested.get(cell)) ?? testsOf(cell, fresh, search);
    if (cell) tested.set(cell, own);
    // A crash in a short round is as much the load's as one in a full round.
    const twins = search.probes.filter((twin) => twin.level === level);
    const crashes = sumOf(twins, (twin) => crashesAt(run, twin));
    const counts = { all: asked.length, confirm: fresh.size };
    return { level, arm, key, isShort: short === true, cell, crashes, asked: counts, ...own };
  });
  const levelOf = ({ level }: Probe): number => level ?? Number.POSITIVE_INFINITY;
  return probes.sort((a, b) => levelOf(a) - levelOf(b) || Number(a.isShort) - Number(b.isShort));
}

/** The probes that an answer may rest on. Short rounds speak only for a load that they showed to crash the server. */
export const deciding = <Own extends Probe>(probes: Own[]): Own[] =>
  probes.filter(
    ({ isShort, level, crashes }, at) =>
      !isShort || (crashes >= FATAL_CRASHES && probes[at - 1]?.level !== level),
  );

/** What the fresh rounds show of a load. To pass, it must also do so in the table, and never have crashed the server. */
export function confirmedOutcome({ crashes, tests }: Probe): Outcome {
  if (crashes >= FATAL_CRASHES) return "fail";
  const outcome = tests.confirm?.outcome ?? "undecided";
  return outcome === "pass" && (crashes > 0 || tests.all?.outcome !== "pass") ? "undecided" : outcome;
}

export const roundsIn = (part: JudgedCell | null): number => part?.rounds.length ?? 0;

/** Its streams lack a figure that the SLO asks for, so that no load could be judged. A short round has too few to say. */
export const lacksFigure = ({ isShort, parts, tests }: Probe, { slo }: SearchRecord): boolean =>
  slo !== null && !isShort && parts.all !== null && tests.all === null;

/** By the estimate, and with no queue that may be growing. */
export const isMet = (test: SloTest | null): boolean => test?.meets === true && test.trend !== "doubtful";

/** Fresh rounds pass, and the table shows the SLO to be met. */
export const isShown = (probe: Probe): boolean =>
  confirmedOutcome(probe) === "pass" && probe.cell?.summary.goodput?.shown === true;

export const missesSlo = ({ tests }: Probe): boolean => tests.confirm !== null && !isMet(tests.confirm);
