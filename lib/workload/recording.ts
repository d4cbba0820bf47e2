import { type RecordingLine, recordingLineSchema } from "../schema/recording-line.js";
import { countOf, groupBy, maxOf } from "../util/collections.js";
import { seedOf } from "../util/random.js";
import { plural } from "../util/text.js";
import { type LinkedRequest, linkRequests } from "./recording-links.js";
import type { RecordedTurn } from "./session.js";
import { inRow, type Row, type SessionFormat } from "./sessions-file.js";

// A recording as a format of sessions.

/** `own` has the places of one session's requests among all. */
function sessionTurns(own: number[], requests: LinkedRequest[], firstBranch: number): RecordedTurn[] {
  const at = (index: number) => requests[index] as LinkedRequest;
  const turnOf = new Map(own.map((index, turn) => [index, turn]));
  /** It and its ancestors, as far back as `first`. */
  function lineage(index: number, first = 0): number[] {
    const indices: number[] = [];
    for (let from: number | undefined = index; from !== undefined && from >= first; from = at(from).parent)
      indices.push(from);
    return indices;
  }
  const [main, parents] = [
    new Set(lineage(own.at(-1) as number)),
    new Set(own.map((index) => at(index).parent)),
  ];
  // A branch that nothing continues was a sub-agent's, or a compaction. If it ran between two turns, the second waited.
  let ends = own.filter((index) => !parents.has(index));
  return own.map((index) => {
    const { line, tokens, previous, parent, recurrence, base, shared } = at(index);
    const joined = ends.filter(
      (end) => end < index && at(end).line.t_end <= line.t_send && lineage(end, previous).at(-1) === previous,
    );
    ends = ends.filter((end) => !joined.includes(end));
    const after = [parent ?? [], joined].flat();
    const trunk: Required<RecordedTurn>["trunk"] = [];
    for (let from = turnOf.has(base as number) ? undefined : base; from !== undefined; from = at(from).base)
      trunk.unshift({ branch: firstBranch + from, tokens: at(from).tokens, shared: at(from).shared });
    return {
      after: after.map((other) => turnOf.get(other) as number),
      pauseS: after.length === 0 ? 0 : line.t_send - maxOf(after, (other) => at(other).line.t_end),
      base: turnOf.get(base as number),
      tokens,
      shared,
      output: line.completion_tokens as number,
      // In a replay, prose stands for every reply.
      recurrence: recurrence && { ...recurrence, isReplyChanged: true },
      branch: firstBranch + index,
      trunk,
      ...(!main.has(index) && { isDelegated: true }),
    };
  });
}

export const recordedLines = (rows: Row[]): RecordingLine[] =>
  rows.map((row) =>
    inRow(row, (value) => {
      const { data, error } = recordingLineSchema.safeParse(value);
      if (data) return data;
      throw new Error(
        `"${error?.issues[0]?.path.join(".")}" is not as streambench record writes it. Remove this line.`,
      );
    }),
  );

export const recording: SessionFormat = {
  name: "streambench record",
  keys: ["recording", "t_send", "message_hashes"],
  omits: ["body", "reply_body"],
  read(rows, tell) {
    const lines = recordedLines(rows);
    const requests = linkRequests(lines);
    const [left, estimated] = [
      lines.length - requests.length,
      countOf(requests, ({ line }) => !line.prompt_tokens),
    ];
    if (left > 0)
      tell(
        `${rows[0]?.place}: this recording has ${plural(left, "request")} with no output or no prompt to be seen, which a replay leaves out.`,
      );
    if (estimated > 0)
      tell(
        `${rows[0]?.place}: the server counted no tokens for ${plural(estimated, "request")} of this recording, so their lengths are estimates.`,
      );
    const firstBranch = seedOf(String(lines[0]?.recording));
    return groupBy(requests.keys(), (index) => requests[index]?.session).map((own) => ({
      turns: sessionTurns(own, requests, firstBranch),
    }));
  },
};
