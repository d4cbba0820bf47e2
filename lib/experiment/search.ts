import type { JudgedCell } from "../judge/cell.js";
import { crashesAt, lacksFigure, probesOf } from "../judge/probes.js";
import type { Cell, Level, SearchSettings } from "../plan/cell.js";
import type { PlannedRound } from "../plan/order.js";
import type { Ledger } from "../run/schedule.js";
import type { RunFile } from "../schema/run-file.js";
import { type Decision, FATAL_CRASHES, isLoad, type SearchRecord } from "../schema/search.js";
import { levelText, limitsText } from "../show/text/search-words.js";
import { countOf, groupBy, keyOf } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { seededRandom } from "../util/random.js";
import { plural, sha256 } from "../util/text.js";
import { decideLimit, mostLimitRounds } from "./limit-search.js";
import { decideLoad, mostLoadRounds } from "./load-search.js";
import type { Question } from "./question.js";

/** One search, as its decisions in `run.json` and the rounds that they ask for. */
export class Search implements Question {
  readonly cells: [Cell];
  private readonly asked: SearchSettings;
  private record: SearchRecord | undefined;
  private decisions: Decision[];

  constructor(
    private readonly first: Cell,
    private run: Pick<RunFile, "events" | "searches">,
    hasRounds: boolean,
  ) {
    const { key, settings } = first;
    this.cells = [first];
    this.asked = settings.search as SearchSettings;
    const level = settings[this.asked.over] as number | null;
    const reason = level === null ? "what the card does when left alone comes first" : "it begins here";
    const earlier = run.searches.find(({ arm, cell }) => arm === settings.arm && cell === key);
    this.decisions = (hasRounds && earlier?.decisions) || [
      { stage: "bracket", reason, rounds: [{ level, repeat: 0 }] },
    ];
  }

  /** All that it has asked for. */
  rounds(): PlannedRound[] {
    const { key, settings } = this.first;
    // Each block of caps shares a repeat, so that they pair.
    const interleaveId = isLoad(this.asked.over) ? null : `turns-${sha256(settings.arm + key).slice(0, 12)}`;
    return this.decisions.flatMap(({ stage, reason, rounds }) =>
      rounds.map(({ level, repeat, short }) => ({
        cell: this.cellAt(level, short),
        repeat,
        interleaveId,
        turn: null,
        reason: `${stage}: ${reason}`,
      })),
    );
  }

  isFatal({ key, settings: { arm } }: Cell): boolean {
    return isLoad(this.asked.over) && crashesAt(this.run, { arm, cell: key }) >= FATAL_CRASHES;
  }

  further(): [Cell, number][] {
    const isOver = this.decisions.at(-1)?.stage === "done";
    return [[this.first, isOver ? 0 : Math.max(0, this.mostRounds - this.rounds().length)]];
  }

  describe(wattsOf?: (cell: Cell) => number | null): string {
    const { over, from, to } = this.asked;
    const bound = (level: number | string): string => {
      const known = typeof level === "number" ? level : wattsOf?.(this.cellAt(level));
      return known ? levelText(over, known) : level === "auto1" ? "the card's least limit" : String(level);
    };
    const goal = isLoad(over) ? `the highest ${over}` : `the most efficient ${over}`;
    const top = to === null ? "what the card reaches when left alone" : bound(to);
    return `${goal} ${limitsText(this.asked)}, from ${bound(from)} to ${top}, in at most ${plural(this.mostRounds, "round")}`;
  }

  /** Writes down the question and what has been asked for so far. It comes before the first round of a launch. */
  async open({ store, wattsOf }: Ledger): Promise<void> {
    const { key: cell, settings } = this.first;
    const { arm, repeats } = settings;
    const earlier = store.run.searches.find((search) => search.arm === arm && search.cell === cell);
    const resolved = async (level: Level) =>
      typeof level === "string" ? wattsOf(this.cellAt(level)) : level;
    const { from, to } = earlier ?? {
      from: (await resolved(this.asked.from)) as number,
      to: await resolved(this.asked.to),
    };
    if (to !== null && from >= to)
      throw new UsageError(`search.from (${from}) must be below search.to (${to}).`);
    // The rounds that confirm keep their number, as earlier ones were judged by it.
    const limits = { repeats: earlier?.repeats ?? repeats, max_repeats: settings.max_repeats as number };
    this.record = { arm, cell, ...this.asked, from, to, ...limits, probes: [], decisions: [] };
    this.run = store.run;
    this.save(store);
  }

  async decide({ store, isGivenUp }: Ledger, observe: () => Promise<JudgedCell[]>): Promise<boolean> {
    const record = this.record as SearchRecord;
    if (isGivenUp(this.first)) return false;
    const probes = probesOf(record, store.run, await observe());
    const random = seededRandom(store.run.plan_seed, record.arm, record.cell, this.decisions.length);
    const decision: Decision = probes.some((probe) => lacksFigure(probe, record))
      ? { stage: "done", reason: "the streams have no figure to hold against the SLO", rounds: [] }
      : isLoad(record.over)
        ? decideLoad(record, probes, random, this.first.settings.duration_s !== null)
        : decideLimit(record, probes, random);
    // An ended search may go on under a higher max_repeats.
    this.decisions = [...this.decisions.filter(({ stage }) => stage !== "done"), decision];
    store.log.info(`Search of ${record.arm}, ${decision.stage}: ${decision.reason}.`);
    this.save(store);
    return decision.rounds.length > 0;
  }

  private save(store: Ledger["store"]): void {
    const rounds = this.rounds();
    const asked = groupBy(
      this.decisions.flatMap((decision) => decision.rounds),
      ({ level, short }) => keyOf(level, short),
    ).map(([{ level, short }]) => ({ level, short, cell: this.cellAt(level, short) }));
    const probes = asked.map(({ level, short, cell }) => ({
      level,
      arm: cell.settings.arm,
      cell: cell.key,
      short,
    }));
    this.record = { ...(this.record as SearchRecord), probes, decisions: this.decisions };
    const owed = asked.map(({ cell }) => ({
      cell,
      repeats: this.isFatal(cell)
        ? countOf(store.rounds, (line) => line.arm === cell.settings.arm && line.cell === cell.key)
        : countOf(rounds, (round) => round.cell === cell),
    }));
    store.replan(owed, this.record);
  }

  private get mostRounds(): number {
    const { over, from, to } = this.asked;
    const { repeats, max_repeats } = this.first.settings;
    const limits = { over, from: Number(from), to: Number(to), repeats, max_repeats: max_repeats as number };
    return (isLoad(over) ? mostLoadRounds : mostLimitRounds)(limits);
  }

  private cellAt(level: Level, isShort?: boolean): Cell {
    return this.first.probeAt?.(level, isShort) as Cell;
  }
}
