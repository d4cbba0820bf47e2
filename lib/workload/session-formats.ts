import { maxOf } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { records, text } from "../util/loose.js";
import type { JsonObject } from "../util/parse-json.js";
import { countedRecurrence } from "./cache-miss.js";
import { toolsOf } from "./extras-record.js";
import { entryMessages, messagesOf } from "./message-record.js";
import { countIn } from "./prompt-record.js";
import { recording } from "./recording.js";
import type { RecordedTurn } from "./session.js";
import { inRow, type Row, type SessionFormat, timeAt, tokensAt } from "./sessions-file.js";
import { weka } from "./weka.js";

const inOrder = (rows: Row[], key: string): Row[] =>
  rows.toSorted((a, b) => Number(a.value[key]) - Number(b.value[key]));

function refuseRepeats(rows: Row[], key: string): void {
  const twin = rows.find(({ value }, at) => value[key] === rows[at - 1]?.value[key]);
  if (twin)
    throw new UsageError(
      `${twin.place}: its session has "${key}" ${twin.value[key]} twice. Remove one of the rows.`,
    );
}

const chained = (at: number): Pick<RecordedTurn, "after" | "base"> =>
  at === 0 ? { after: [] } : { after: [at - 1], base: at - 1 };

/** A row a message, with real text. The client's rows are sent when a reply follows them, or nothing does. */
const mlperf: SessionFormat = {
  name: "MLPerf",
  keys: ["conversation_id", "turn", "role"],
  read(unsorted) {
    const rows = inOrder(unsorted, "turn");
    refuseRepeats(rows, "turn");
    const [first] = rows as [Row];
    // A row alone shows its own faults. Only all together show which call a result answers.
    const sizes = rows.map((row) => inRow(row, (value) => entryMessages(value).length));
    const messages = inRow(first, () => messagesOf(rows.map(({ value }) => value)));
    const system = text(first.value.system);
    const turns: RecordedTurn[] = [];
    let [from, to, pauseS] = [0, 0, 0];
    for (const [at, row] of rows.entries()) {
      const { value } = row;
      to += sizes[at] as number;
      pauseS += inRow(row, () => timeAt(value, "delay_seconds")) ?? 0;
      if (value.role === "assistant" || (rows[at + 1]?.value.role ?? "assistant") !== "assistant") continue;
      const opening = from === 0 && system ? [{ role: "system", content: system }] : [];
      turns.push({
        ...chained(turns.length),
        pauseS: from === 0 ? 0 : pauseS,
        messages: [...opening, ...messages.slice(from, to)],
      });
      [from, pauseS] = [to, 0];
    }
    const withTools = rows.find(({ value }) => value.tools);
    return [{ turns, tools: withTools && inRow(withTools, ({ tools }) => toolsOf(tools)) }];
  },
};

const INPUT_EVENTS: unknown[] = ["user_message", "tool_result"];

/** Seconds: the last event that went into a request, or the last that came out of it. */
function lastEvent({ timing_events }: JsonObject, isInput: boolean): number {
  const events = records(timing_events).filter(
    ({ event_type }) => INPUT_EVENTS.includes(event_type) === isInput,
  );
  return maxOf(events, ({ timestamp }) => Date.parse(String(timestamp)) / 1000 || 0) || Number.NaN;
}

/** A row a request, with counts and times. */
const tracelab: SessionFormat = {
  name: "TraceLab",
  keys: ["session_id", "round_index", "input_tokens_total"],
  read(unsorted) {
    const rows = inOrder(unsorted, "round_index");
    refuseRepeats(rows, "round_index");
    const turns = rows.map((row, at) =>
      inRow(row, (value): RecordedTurn => {
        const own = {
          ...chained(at),
          tokens: tokensAt(value, "input_tokens_total"),
          output: tokensAt(value, "output_tokens"),
        };
        const last = rows[at - 1]?.value;
        if (!last) return { ...own, pauseS: 0 };
        const waitS = lastEvent(value, true) - lastEvent(last, false);
        const toolS = maxOf(
          records(last.tools),
          (tool) => (timeAt(tool, "tool_wall_latency_ms") ?? 0) / 1000,
        );
        const before = tokensAt(last, "input_tokens_total");
        // A prompt extends the last, unless it has shrunk. Then only the provider's cache tells how much it kept.
        const shared =
          own.tokens >= before ? before : Math.min(own.tokens, countIn(value.prefix_tokens) || 0);
        const recurrence = countedRecurrence(
          { tokens: before, output: tokensAt(last, "output_tokens") },
          own.tokens,
          shared,
        );
        return { ...own, shared, recurrence, pauseS: Number.isNaN(waitS) ? toolS : Math.max(0, waitS) };
      }),
    );
    return [{ turns }];
  },
};

export const SESSION_FORMATS = [mlperf, weka, tracelab, recording];
