import {
  type Answers,
  agreementOf,
  measuredAnswers,
  type Outputs,
  probeAnswers,
} from "../figures/agreement.js";
import { summarizeCell } from "../figures/cell-summary.js";
import { type Score, scoreFidelity } from "../figures/fidelity.js";
import { type CellRef, keyOfArm, keyOfCell, type Run, withVoided } from "../read/run.js";
import { groupBy, groupMap } from "../util/collections.js";
import { type Goodput, goodputAnswers } from "./capacity.js";
import type { CellSummary, JudgedCell } from "./cell.js";
import { type Cost, costOf } from "./cheapest.js";
import { unequalWork } from "./comparability.js";
import { MISSING_WORK_FINDINGS } from "./findings/missing-work.js";
import { findAll, type Seen } from "./findings/table.js";
import { type Headline, headlinesOf } from "./headline.js";
import { type History, historiesOf } from "./history.js";
import { outsideSearches, type Search, searchesOf, shortProbeKeys } from "./searches.js";
import { goodputOf, type Slo } from "./slo.js";
import { type Sweep, sweepsOf } from "./sweeps.js";
import { type Fidelity, fidelityOf } from "./trade.js";

/** A run with all that can be concluded from it, as data. */
export interface Judgement extends Run<JudgedCell> {
  readonly seen: Seen[];
  readonly answers: Answers[];
  readonly outputs: Outputs;
  readonly sweeps: Sweep[];
  readonly goodput: Goodput | null;
  readonly searches: Search[];
  readonly fidelity: Fidelity[];
  readonly headlines: Headline[];
  readonly cost: Cost | null;
  readonly histories: History[];
}

/** `slo` outranks the one that a run recorded. */
export function judge(run: Run, slo?: Slo | null): Judgement {
  const scores = scoreFidelity(run);
  const all = judgeCells(run, slo, scores);
  const searches = searchesOf(run.files, all.cells);
  const { cells, seen } = withoutShort(all, searches);
  const gridded = outsideSearches(cells, searches);
  const histories = historiesOf(gridded);
  const answers = probeAnswers(run.probes);
  return {
    ...run,
    cells,
    seen,
    answers,
    outputs: { probes: agreementOf(answers), measured: agreementOf(measuredAnswers(cells)) },
    sweeps: sweepsOf(gridded),
    goodput: goodputAnswers(slo ? cells : gridded),
    searches,
    fidelity: fidelityOf(scores, gridded),
    headlines: headlinesOf(gridded),
    cost: costOf(cells, searches, histories),
    histories,
  };
}

/** A search's short rounds end before a queue builds, which flatters a load. They give no figure, and no finding on one. */
function withoutShort({ cells, seen }: ReturnType<typeof judgeCells>, searches: Search[]) {
  const short = shortProbeKeys(searches);
  const isFull = (cell: CellRef): boolean => !short.has(keyOfCell(cell));
  return {
    cells: cells.filter(isFull),
    seen: seen.flatMap((each): Seen[] => {
      const own = each.cells.filter(isFull);
      const isOfRun = each.cells.length === 0 || (each.code in MISSING_WORK_FINDINGS && !each.ofOneCell);
      return own.length > 0 || isOfRun ? [{ ...each, cells: own }] : [];
    }),
  };
}

/** Figures, then findings, then the figures again without what those void, and last which arms do not compare. */
export function judgeCells(
  run: Run,
  given?: Slo | null,
  scores: Score[] = [],
): { cells: JudgedCell[]; seen: Seen[] } {
  const summarized = run.cells.map(summarizeCell);
  const found = findAll({ ...run, cells: summarized });
  const foundIn = byCell(found);
  const scored = new Set(scores.filter(({ reason }) => reason === null).map(keyOfArm));
  const judged = summarized.map((raw): JudgedCell => {
    const voids = foundIn(raw).flatMap((seen) => seen.voids ?? []);
    const cell = voids.length > 0 ? summarizeCell(withVoided(raw, voids)) : raw;
    const asked = given ?? run.files.find(({ run_id }) => run_id === cell.run_id)?.slo;
    const slo = asked && Object.values(asked).some(Boolean) ? asked : null;
    const summary = {
      ...cell.summary,
      slo,
      goodput: slo && goodputOf(cell, slo),
      findings: messagesOf(foundIn(raw)),
    };
    return { ...cell, summary, tokenizer: scored.has(keyOfArm(cell)) ? cell.run_id : null };
  });
  const seen = [...found, ...unequalWork(judged)];
  const seenIn = byCell(seen);
  return {
    cells: judged.map((cell) => ({
      ...cell,
      summary: { ...cell.summary, findings: messagesOf(seenIn(cell)) },
    })),
    seen,
  };
}

function byCell(all: Seen[]): (cell: CellRef) => Seen[] {
  const places = groupMap(
    all.flatMap((seen) => seen.cells.map((cell) => ({ cell, seen }))),
    ({ cell }) => keyOfCell(cell),
  );
  return (cell) => places.get(keyOfCell(cell))?.map(({ seen }) => seen) ?? [];
}

const messagesOf = (own: Seen[]): CellSummary["findings"] =>
  groupBy(own, ({ code }) => code).map((alike) => ({
    code: alike[0].code,
    message: [...alike.map(({ evidence }) => evidence), alike[0].remedy].join(" "),
  }));
