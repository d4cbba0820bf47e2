import { isOverloaded } from "../../figures/cell-summary.js";
import { signOf } from "../../figures/table.js";
import type { CellSummary } from "../../judge/cell.js";
import { START_SPREAD } from "../../judge/effect.js";
import type { Headline } from "../../judge/headline.js";
import { type CellRef, cellFinder, keyOfArm } from "../../read/run.js";
import { LOAD_LEVELS } from "../../read/settings.js";
import { unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { figure, listed, marginText, numeral, percent, ratioText } from "../../util/words.js";
import type { Labels } from "../labels.js";
import { quotedName, withItsUnit } from "../shown.js";
import type { Summary } from "../summary.js";
import { joined } from "./layout.js";

/** More leaders than this are counted, not named. */
export const MAX_NAMED = 3;

/** It sets one arm, or a few, apart from the rest; or there is but one. */
export const isDecisive = ({ leaders, rivals }: Headline): boolean =>
  leaders.length === 1 || (leaders.length > 0 && leaders.length <= MAX_NAMED && leaders.length < rivals);

export const superlative = ({ metric }: Headline): string => (signOf(metric) > 0 ? "highest" : "lowest");

/** How the first leader stands to its nearest rival, with the margin by which that was judged. */
export function leadText({ runner_up, half_width, across_starts }: Headline): string | false {
  const margin = half_width === null ? "with no interval, so it may be chance" : marginText(half_width);
  const allowance =
    across_starts && half_width !== null ? `, allowing ${percent(START_SPREAD)} a server start` : "";
  return runner_up !== null && `a ratio of ${ratioText(runner_up.ratio)} ${margin}${allowance}`;
}

/** A lone arm's figures. Of several, who leads in the main figure, and then what weakens that, or else, given room, who leads in the next. */
export function leaderSentences(
  { headlines, cells, cost }: Summary,
  labels: Labels,
  hasRoom: boolean,
): string[] {
  const [main, ...others] = headlines;
  if (!main) return [];
  const first = cellFinder(cells)([...main.leaders, ...main.left_out][0] as CellRef);
  const load = labels.workload(first, unique([...labels.varying, ...LOAD_LEVELS]));
  const opening = load ? `At ${load}, ` : "Under this load, ";
  const nameOf = ({ metric }: Headline) => quotedName(metric, first.speech);
  const quoted = ({ value, metric }: Headline) => withItsUnit(value as number, metric);

  const isLone = unique(cells.map(keyOfArm)).length === 1;
  const present = new Set(cells.filter(({ cell }) => cell === first.cell).map(keyOfArm));
  const absent = cells.filter((cell) => !present.has(keyOfArm(cell)));
  const cautions = [
    main.rivals > 0 && troubleOf(first, isLone ? "It" : labels.arm(first)),
    absent.length > 0 && `Not measured under this workload: ${labels.arms(absent)}.`,
  ].filter((caution) => caution !== false);

  if (main.rivals === 1 && main.left_out.length === 0) {
    const figures = headlines.slice(0, MAX_NAMED).filter(({ value }) => value !== null);
    const told = figures.map((each) =>
      joined([`${nameOf(each)} is ${quoted(each)}`, each.half_width !== null && marginText(each.half_width)]),
    );
    return [`${opening}${isLone ? "" : `for ${labels.arm(first)}, `}${listed(told)}.`, ...cautions];
  }

  function claim(headline: Headline): string {
    const { leaders, rivals, runner_up, left_out, has_intervals } = headline;
    const [barred] = left_out;
    const leftOut = barred && `${labels.unmarked(barred)} ${barred.reason}`;
    if (rivals === 0) return `no arm leads in ${nameOf(headline)}, as ${leftOut}`;
    const who =
      leaders.length > MAX_NAMED
        ? `${leaders.length < rivals ? `${leaders.length} of` : "the"} ${rivals} arms`
        : listed(leaders.map((cell) => labels.arm(cell)));
    if (!runner_up)
      return `${who} has a ${nameOf(headline)} of ${quoted(headline)}, and no rival, as ${leftOut}`;
    const among = barred ? ` among the ${rivals} arms that compare` : "";
    const against = `${quoted(headline)} against ${figure(runner_up.value)}`;
    if (leaders.length === 1)
      return `${who} ${has_intervals ? "has" : "measured"} the ${superlative(headline)} ${nameOf(headline)}${among}: ${against} for ${labels.arm(runner_up)}, ${leadText(headline)}`;
    return `${who} ${leaders.length === rivals ? "cannot be told apart" : "share the lead"} in ${nameOf(headline)}${among}: ${against}, ${leadText(headline)}`;
  }
  // The cheapest arm has a sentence of its own.
  const untold = others.filter(({ metric }) => !cost?.cheapest.some((each) => each.metric === metric));
  const decisive = untold.filter((each) => isDecisive(each) && each.runner_up && each.has_intervals);
  const second =
    decisive.find(({ leaders }) => keyOfArm(leaders[0] as CellRef) !== keyOfArm(first)) ?? decisive[0];
  const who = second && listed(second.leaders.map((cell) => labels.arm(cell)));
  return [
    `${opening}${claim(main)}.`,
    ...cautions,
    ...(second && hasRoom && cautions.length === 0
      ? [
          `In ${nameOf(second)}, ${who} ${second.leaders.length > 1 ? "lead" : "leads"} with ${quoted(second)}.`,
        ]
      : []),
  ];
}

/** What a leader's figures do not show. */
export function troubleOf(cell: CellSummary, who: string): string | false {
  const [failed, streams] = [cell.failed + cell.failed_in_crashes, cell.streams + cell.streams_in_crashes];
  const troubles = [
    failed > 0 && `failed in ${numeral(failed)} of ${plural(streams, "stream")}`,
    !!cell.stalled_share && `stalled in ${percent(cell.stalled_share)} of its streams`,
    isOverloaded(cell) && "was overloaded",
  ].filter((trouble) => trouble !== false);
  return troubles.length > 0 && `${who} ${listed(troubles)}.`;
}
