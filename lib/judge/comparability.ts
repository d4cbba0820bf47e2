import { turnsOf } from "../figures/estimate.js";
import type { Figure } from "../figures/figure.js";
import { ALPHA } from "../figures/intervals.js";
import { fisherP, shareOf } from "../figures/shares.js";
import { type ComparedName, figureOf } from "../figures/table.js";
import { cellRef } from "../read/run.js";
import { isOpenLoop } from "../read/settings.js";
import { groupBy, keyOf, maxOf } from "../util/collections.js";
import { quantileOf, UNKNOWN } from "../util/distribution.js";
import { plural } from "../util/text.js";
import { figure, listed, numeral, percent } from "../util/words.js";
import type { Cells, JudgedCell } from "./cell.js";
import type { Finding } from "./findings/finding.js";
import { type FindingCode, findingOf, type Seen } from "./findings/table.js";
import { tokenSizes } from "./tokenizers.js";
import { areCounted, fallsShort, WORK_MARGIN, type Work, workOf } from "./work.js";

/** Why one side's lead over another does not count. */
export interface Obstacle {
  code: "simulated" | "bad_figures" | "more_failures" | "overloaded" | "unequal_work" | "offered_load";
  /** Said of the side that leads, after its name. */
  reason: string;
  /** The largest lead, as a logarithm, that it could account for. */
  explains: number;
}

type Found = string | false | null | Pick<Obstacle, "reason" | "explains">;

export interface Rule {
  code: Obstacle["code"];
  /**
   * The leader has a `fault`, did `lighter` work, or differs in a way that is `mutual` and neither side's doing.
   * Work that was `heavier` stands only in the way of a lead that it could account for.
   */
  kind: "fault" | "lighter" | "mutual" | "heavier";
  /** The figures that it bears on; by default all. */
  bearsOn?(figure: Figure): unknown;
  /** Figures that are there to compare across just this difference. */
  spares?(figure: Figure): unknown;
  /** A reason alone could account for any lead. */
  test(leader: Work, other: Work, figure: Figure | null): Found;
}

/** A share of failed streams that is this much higher counts, if it is significant. A gross one always does. */
export const FAILURE_MARGIN = 0.01;
const GROSS_FAILURES = 0.25;
const CACHED_MARGIN = 0.1;
/** The default threshold of a verdict, which so much less prefill could reach. */
const RESENT_MARGIN = 0.02;

const isTotal = ({ shape }: Figure): boolean => ["rate", "energy", "total"].includes(shape);
const isOfAnswers = ({ shape }: Figure): boolean => shape === "answer";
/** Work that differs by some share moves a figure by less than twice as much. */
const explainedBy = (own: number, others: number): number => 2 * Math.abs(Math.log(own / others));

/** The simulator keeps its pace by the clock, and hardly needs a core. */
const isSlowedByHost = ({ simulated, summary }: JudgedCell): boolean =>
  !simulated && summary.findings.some(({ code }) => code === "host_busy");

/** Round by round, as one arm's workloads also do, or start by start. */
function tookTurns(one: JudgedCell, other: JudgedCell): boolean {
  const groupOf = (cell: JudgedCell) =>
    turnsOf(cell) ? "starts" : (cell.rounds[0]?.line?.interleave_id ?? keyOf(cell.arm));
  return one.run_id === other.run_id && groupOf(one) === groupOf(other);
}

/** The findings that bar this, and that only `side` has. An arm that names one wrong model, and then another, has two. */
export function barring(side: Work, other: Work, ...bars: Finding["bars"][]): FindingCode[] {
  const seenIn = ({ cells: [{ summary }] }: Work, code: FindingCode) =>
    summary.findings.find((each) => each.code === code)?.message;
  const hasChanged = (code: FindingCode) =>
    findingOf(code).bars === "verdict" &&
    side.cells[0].arm === other.cells[0].arm &&
    seenIn(side, code) !== seenIn(other, code);
  // Other programs come and go, so they fall alike only on arms that take turns.
  const isShared = (code: FindingCode) =>
    code === "host_busy"
      ? side.cells.every((cell) => !isSlowedByHost(cell) || other.cells.some((each) => tookTurns(cell, each)))
      : other.findings.includes(code) && !hasChanged(code);
  return side.findings.filter((code) => bars.includes(findingOf(code).bars) && !isShared(code));
}

const having = (codes: FindingCode[], words: string): Found =>
  codes.length > 0 && `${words} ${listed(codes)}`;

/** The same text in fewer tokens is no less work. Where tokens are not counted, characters and chunks must agree. */
const madeLess = (less: Work, more: Work): boolean =>
  areCounted(less, more)
    ? fallsShort(less, more, "output", less.cells[0].speech ? 0 : 3) &&
      !(less.chars.mean > (1 - WORK_MARGIN / 2) * more.chars.mean && tokenSizes(less, more))
    : fallsShort(less, more, "chars", 12) && fallsShort(less, more, "chunks", 0);

function lengths(leader: Work, other: Work): Found {
  const [amount, unit] = areCounted(leader, other)
    ? (["output", leader.cells[0].speech ? "s of audio" : "tokens"] as const)
    : (["chars", "characters"] as const);
  const [own, others] = [leader[amount].mean, other[amount].mean];
  return {
    reason: `made ${figure(own)} ${unit} a stream against ${figure(others)}`,
    explains: explainedBy(own, others),
  };
}

/** How far a median would move, as a logarithm, if this share of the streams were left out, all from its worse end. */
function trimmedBy({ cells }: Work, { ofStream, better }: Figure, share: number): number {
  const moved = 0.5 + (better === "higher" ? share : -share) / 2;
  return maxOf(cells, (cell) => {
    const at = (quantile: number) => quantileOf(cell.okRows, ofStream?.(cell) ?? UNKNOWN, quantile);
    return Math.abs(Math.log(at(moved) / at(0.5)));
  });
}

/** The requests that a server sheds may be any, so its figures are those of the survivors. */
export function failedMore({ failures, settings }: Work, other: Work, figure: Figure | null = null): Found {
  const excess = shareOf(failures) - shareOf(other.failures);
  const isGross = excess >= GROSS_FAILURES;
  if (!isGross && !(excess > FAILURE_MARGIN && fisherP(other.failures, failures) < ALPHA)) return false;
  // A few fewer streams speed the others up only in proportion. Of a queue under a rate, or of a wave's length, they can be all.
  const isBounded =
    !isGross && figure?.shape === "streams" && (figure.part === "decode" || !isOpenLoop(settings));
  return {
    reason: `did not serve ${numeral(failures.count)} of ${plural(failures.total, "request")}`,
    explains: isBounded
      ? explainedBy(1, 1 - excess) + trimmedBy(other, figure, excess)
      : Number.POSITIVE_INFINITY,
  };
}

/** Under `reuse`, the server had been sent more of one side's prompts before, or may have been. */
function unequalHistory(leader: Work, other: Work): Found {
  // The server's own count outranks ours, as after a hook that empties its cache.
  if (Math.abs(leader.cachedShare - other.cachedShare) <= RESENT_MARGIN) return false;
  const [own, others] = [leader.resent.mean, other.resent.mean];
  if (Math.abs(own - others) > RESENT_MARGIN)
    return `came when the server had already been sent ${percent(own)} of its prompts against ${percent(others)}`;
  const sharesServer = leader.foundRunning.some(({ run, server }) =>
    other.foundRunning.some((each) => each.server === server && each.run !== run),
  );
  return (
    sharesServer &&
    own < 1 - RESENT_MARGIN &&
    "ran on a server that may have cached its prompts in another run"
  );
}

function cachedMore({ cachedShare: own, hasHits }: Work, other: Work): Found {
  if (!hasHits) return false;
  if (own - other.cachedShare > CACHED_MARGIN)
    return `took ${percent(own)} of its prompts from the cache against ${percent(other.cachedShare)}`;
  return Number.isNaN(own - other.cachedShare) && !other.hasHits && "may have had its prompts in the cache";
}

/** A rule about something that both sides tell, and that has to be the same. */
const alike = (factOf: (work: Work) => string | null, words: string, bearsOn?: Rule["bearsOn"]): Rule => ({
  code: "unequal_work",
  kind: "mutual",
  bearsOn,
  test(leader, other) {
    const [own, others] = [factOf(leader), factOf(other)];
    return !!own && !!others && own !== others && `${words} ${own} against ${others}`;
  },
});

/** Every reason not to compare. Their order only decides which is told first. */
export const RULES: Rule[] = [
  {
    code: "simulated",
    kind: "fault",
    test: (leader, other) => leader.simulated && !other.simulated && "is simulated",
  },
  {
    code: "bad_figures",
    kind: "fault",
    test: (leader, other) => having(barring(leader, other, "lead", "verdict"), "has"),
  },
  {
    code: "bad_figures",
    kind: "heavier",
    test: (leader, other) =>
      having(barring(other, leader, "loss", "verdict"), "is held against an arm that has"),
  },
  {
    code: "bad_figures",
    kind: "fault",
    // The requests that a tool cuts off are the slow ones.
    test: ({ leftOutShare: own }, other) =>
      own - other.leftOutShare > WORK_MARGIN && `lacks ${percent(own)} of its requests`,
  },
  { code: "more_failures", kind: "fault", test: failedMore },
  {
    code: "more_failures",
    kind: "fault",
    test: ({ crashes }, other) =>
      crashes > 0 &&
      other.crashes === 0 && {
        reason: `lost its server ${crashes === 1 ? "once" : `${numeral(crashes)} times`}`,
        explains: 0,
      },
  },
  {
    code: "overloaded",
    kind: "fault",
    test(leader, other, figure) {
      // Waits under overload grow with the round's length, and with the least change of speed.
      const isArbitrary = other.overloaded && figure !== null && !isTotal(figure);
      return (
        leader.overloaded && {
          reason: "was overloaded",
          explains: isArbitrary ? Number.POSITIVE_INFINITY : 0,
        }
      );
    },
  },
  { code: "unequal_work", kind: "mutual", test: unequalHistory },
  { code: "unequal_work", kind: "lighter", test: cachedMore },
  {
    code: "unequal_work",
    kind: "lighter",
    spares: isOfAnswers,
    test: (leader, other) => madeLess(leader, other) && lengths(leader, other),
  },
  {
    code: "unequal_work",
    kind: "heavier",
    // A longer answer spreads the prompt's time and energy over more output.
    bearsOn: (figure) => isTotal(figure) || figure.of === "speech",
    test: (leader, other) => madeLess(other, leader) && lengths(leader, other),
  },
  {
    code: "unequal_work",
    kind: "lighter",
    bearsOn: ({ part }) => part !== "decode" && part !== "pause",
    test(leader, other) {
      const [own, others] = [leader.prompt.mean, other.prompt.mean];
      const areOwnTexts = [leader, other].every(({ settings }) => settings.prompt_length === null);
      return (
        fallsShort(leader, other, "prompt", 16) &&
        !(areOwnTexts && tokenSizes(leader, other)) && {
          reason: `read ${figure(own)} prompt tokens a stream against ${figure(others)}`,
          explains: explainedBy(own, others),
        }
      );
    },
  },
  {
    code: "unequal_work",
    kind: "mutual",
    spares: isOfAnswers,
    // Their making passes for waiting, and they count in the totals. A decode speed they move only by their share.
    test(leader, other, judged) {
      const [own, others] = [leader.unseen.mean, other.unseen.mean];
      const made = Math.min(leader.output.mean, other.output.mean);
      const bound = judged?.part === "decode" && explainedBy(made, made - Math.abs(own - others));
      return (
        (fallsShort(leader, other, "unseen", 1) || fallsShort(other, leader, "unseen", 1)) && {
          reason: `counted ${figure(own)} tokens a stream that it never sent against ${figure(others)}`,
          explains: bound || Number.POSITIVE_INFINITY,
        }
      );
    },
  },
  // Tools differ in their prompts, in their own delays and in what they take for the first token.
  alike(({ tool }) => tool, "was measured by"),
  {
    ...alike(({ gpu }) => gpu, "ran on"),
    spares: ({ shape, key }) => shape === "total" || key === "cost_per_thousand",
  },
  alike(
    ({ energyScope }) => energyScope,
    "has the energy of",
    ({ shape, needsPower }) => shape === "energy" || needsPower,
  ),
  ...(["load", "warm_state", "prefix_cache"] as const).map((name) =>
    alike(({ settings }) => settings[name], `had ${name}`),
  ),
  {
    code: "unequal_work",
    kind: "mutual",
    // The burst lengthens waits, and the drain lowers totals.
    bearsOn: ({ part }) => part !== "decode",
    test: ({ windowedShare: own }, { windowedShare: others }) =>
      (Math.abs(own - others) > 0 || (own > 0 && own < 1)) &&
      `outlasted its opening burst in ${percent(own)} of its rounds, which are too short, against ${percent(others)}`,
  },
  {
    code: "unequal_work",
    kind: "mutual",
    bearsOn: ({ inTokens }) => inTokens,
    test(leader, other) {
      const sizes = tokenSizes(leader, other);
      return (
        sizes && {
          reason: `has tokens of ${figure(sizes[0])} characters against ${figure(sizes[1])}`,
          explains: explainedBy(...sizes),
        }
      );
    },
  },
  {
    code: "offered_load",
    kind: "mutual",
    bearsOn: ({ shape }) => shape === "rate",
    test: (leader, other) =>
      [leader, other].every(({ settings, overloaded }) => isOpenLoop(settings) && !overloaded) &&
      "served the load that was offered, which is all that a total shows under a rate",
  },
];

/** With no figure named, whatever bears on any. */
export function obstacleBy(
  rule: Rule,
  leader: Work,
  other: Work,
  name: ComparedName | null,
): Obstacle | null {
  const figure = name && figureOf(name);
  const isSpared = figure && (rule.spares?.(figure) || (rule.bearsOn && !rule.bearsOn(figure)));
  const found = !isSpared && rule.test(leader, other, figure);
  if (!found) return null;
  return {
    code: rule.code,
    ...(typeof found === "string" ? { reason: found, explains: Number.POSITIVE_INFINITY } : found),
  };
}

/**
 * The one test of comparability: what keeps `leader` from being called better than `other`, by a `lead` that is a
 * logarithm. With `onlyIfExplained`, as for a regression, a lead stands unless the obstacle could account for it.
 */
export function obstacleTo(
  leader: Cells,
  other: Cells,
  name: ComparedName,
  lead: number,
  onlyIfExplained = false,
): Obstacle | null {
  for (const rule of RULES) {
    const obstacle = obstacleBy(rule, workOf(leader), workOf(other), name);
    if (obstacle && (!(rule.kind === "heavier" || onlyIfExplained) || lead < obstacle.explains))
      return obstacle;
  }
  return null;
}

/** One of each kind of work among the cells, which spares holding thousands of arms against each other. */
export function kindsOfWork(cells: JudgedCell[]): Work[] {
  function kindOf({
    cells: [cell],
    settings,
    prompt,
    output,
    chars,
    chunks,
    unseen,
    cached,
    resent,
    failures,
    crashes,
    cachedShare,
    leftOutShare,
    ...facts
  }: Work): string {
    const sizes = [
      prompt.mean,
      output.mean,
      chars.mean,
      output.count > 0 ? 1 : chunks.mean,
      1 + unseen.mean,
      1 + resent.mean,
      1 + cachedShare,
      1 + leftOutShare,
      1 + shareOf(failures),
    ];
    const { model, load, warm_state, prefix_cache } = settings;
    return keyOf(
      sizes.map((size) => Math.round(100 * Math.log(size))),
      facts,
      [crashes > 0, cell.tokenizer, model, load, warm_state, prefix_cache],
    );
  }
  const works = cells.map((cell) => workOf([cell]));
  // On a busy machine it also matters which of them took turns.
  return cells.some(isSlowedByHost) ? works : groupBy(works, kindOf).map(([work]) => work);
}

/** Words for the figures that a rule bears on. */
export function scopeOf({ bearsOn, spares }: Rule, { estimates }: JudgedCell): string {
  if (bearsOn) return " by the figures that this affects";
  if (spares?.(figureOf("answer_s")) && estimates.answer_s) return " but by whole answers";
  return spares?.(figureOf("output_tok_s_per_gpu")) ? " but for each GPU, kW or dollar" : "";
}

const REMEDY =
  "Give the arms equal work: ignore_eos or a lower max_tokens, prefix_cache: defeat or a server start each, one kind of card, a duration_s of several streams' lives. Across tokenizers, compare chars_per_s.";

/** The arms under one workload whose work differs, as findings. */
export function unequalWork(cells: JudgedCell[]): Seen[] {
  const answered = cells.filter(({ okRows }) => okRows.length > 0);
  const workloads = groupBy(answered, ({ cell, speech, simulated }) => keyOf(cell, speech, simulated));
  const rules = RULES.filter(({ code, kind }) => code === "unequal_work" && kind !== "heavier");
  return workloads
    .filter(({ length }) => length > 1)
    .flatMap((group) => {
      const kinds = kindsOfWork(group);
      return group.flatMap((cell) =>
        rules.flatMap((rule): Seen | [] => {
          const other = kinds.find((each) => obstacleBy(rule, workOf([cell]), each, null));
          // Answers of their own length are what was asked for.
          const isMeant = rule.spares === isOfAnswers && group.every(({ estimates }) => estimates.answer_s);
          if (!other || isMeant) return [];
          const { reason } = obstacleBy(rule, workOf([cell]), other, null) as Obstacle;
          const outcome = rule.kind === "mutual" ? "neither can be called better" : "it leads nothing";
          const evidence = `It ${reason} for ${other.cells[0].arm}, so ${outcome}${scopeOf(rule, cell)}.`;
          return {
            code: "unequal_work",
            cells: [cellRef(cell)],
            ofOneCell: true,
            evidence,
            remedy: REMEDY,
            weight: 1,
            cause: String(rules.indexOf(rule)),
          };
        }),
      );
    });
}
