import { parseJson } from "../../util/text.js";
import { finishOf, type JobState, type ReplyFormat } from "../job.js";

export const ollamaError = (message: string): unknown => ({ error: message });

export function ollamaText(chat: boolean, content: string, thinking?: string): object {
  return chat ? { message: { role: "assistant", content, thinking } } : { response: content, thinking };
}

/** Replies as Ollama's native API spells them, with the request's id added. */
export class OllamaFormat implements ReplyFormat {
  readonly contentType = "application/x-ndjson";
  readonly earlyHeaders = false;
  readonly garbage = '{"model":<simulated garbage>\n';
  readonly errorBody = ollamaError;
  private readonly envelope: object;
  private readonly lineStart: string;

  constructor(
    id: string,
    model: string,
    private readonly chat: boolean,
  ) {
    this.envelope = { id, model, created_at: new Date().toISOString() };
    this.lineStart = JSON.stringify(this.envelope).slice(0, -1);
  }

  chunk(text: string, isReasoning: boolean): string {
    const value = isReasoning ? `"","thinking":"${text}"` : `"${text}"`;
    const content = this.chat ? `"message":{"role":"assistant","content":${value}}` : `"response":${value}`;
    return `${this.lineStart},${content},"done":false}\n`;
  }

  callChunk(_piece: string, _isFirst: boolean, state: JobState): string {
    return `${JSON.stringify({ ...this.envelope, ...this.calling(state), done: false })}\n`;
  }

  end(state: JobState): string {
    return `${JSON.stringify({ ...this.whole("", "", state), ...ollamaText(this.chat, "") })}\n`;
  }

  error(message: string): string {
    return `${JSON.stringify(ollamaError(message))}\n`;
  }

  whole(answer: string, reasoning: string, state: JobState): object {
    return {
      ...this.envelope,
      ...ollamaText(this.chat, answer, reasoning || undefined),
      ...(state.call && this.calling(state, reasoning || undefined)),
      done: true,
      done_reason: finishOf(state) === "length" ? "length" : "stop",
      ...(state.fault !== "no_usage" && this.counts(state)),
    };
  }

  /** A call that the limit cut off comes as text. */
  private calling({ call }: JobState, thinking?: string): object {
    const given = parseJson(call?.arguments ?? "");
    if (!given) return ollamaText(true, call?.arguments ?? "", thinking);
    return {
      message: {
        role: "assistant",
        content: "",
        thinking,
        tool_calls: [{ function: { ...call, arguments: given } }],
      },
    };
  }

  private counts({ job, started, tokens, firstGenerated, lastGenerated }: JobState): object {
    const { received, model, prompt } = job;
    const nanoseconds = (seconds: number) => Math.round(seconds * 1e9);
    return {
      total_duration: nanoseconds(lastGenerated - received),
      load_duration: nanoseconds(Math.max(0, model.readyAt - received)),
      // As in Ollama, the count stays whole on a cache hit while the duration collapses.
      prompt_eval_count: prompt.tokens,
      prompt_eval_duration: nanoseconds(firstGenerated - (started ?? received)),
      eval_count: tokens,
      eval_duration: nanoseconds(lastGenerated - firstGenerated) || undefined,
    };
  }
}
