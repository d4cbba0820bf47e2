import type { SummarizedCell } from "../../figures/cell-summary.js";
import { liveSessions } from "../../figures/sessions.js";
import { replaysSessions } from "../../read/settings.js";
import { maxOf } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { figure, numeral, percent } from "../../util/words.js";
import type { Findings, Observation } from "./finding.js";

// What keeps a trace, or a file of sessions, from being the load that its label says.

function requestsSkipped({ summary: { delivery, streams }, rounds }: SummarizedCell): Observation | null {
  const { requests_skipped: skipped, sessions } = delivery;
  if (skipped === 0) return null;
  const what = sessions
    ? `${numeral(maxOf(rounds, ({ line }) => line?.sessions_skipped ?? 0))} of the file's sessions, with ${percent(skipped / (skipped + streams))} of its requests,`
    : `${numeral(skipped)} of the trace's ${plural(skipped + streams, "request")}`;
  return {
    evidence: `${what} did not fit the context, and were not sent. They are the longest, so the load was lighter than the ${sessions ? "file" : "trace"}'s. They miss any SLO.`,
    remedy: "Raise the server's context, or lower length_scale.",
    weight: skipped,
  };
}

/** The last sessions of any round end at somewhat different times. */
const HELD_SHARE = 0.9;

function sessionsDrained(cell: SummarizedCell): Observation | null {
  const { concurrency, duration_s, requests } = cell.settings;
  if (!replaysSessions(cell.settings) || (duration_s ?? requests) !== null) return null;
  const live = liveSessions(cell);
  if (!(live < HELD_SHARE * Number(concurrency))) return null;
  return {
    evidence: `The file ran out while long sessions went on, so on average ${figure(live)} of ${plural(Number(concurrency), "session")} were live at a request's send. The figures are those of that lighter load, and show no capacity.`,
    remedy: "Set duration_s, under which each session that ends is replaced.",
    weight: 1 - live / Number(concurrency),
  };
}

export const REPLAY_FINDINGS = {
  requests_skipped: { inCell: requestsSkipped },
  sessions_drained: { inCell: sessionsDrained },
} satisfies Findings;
