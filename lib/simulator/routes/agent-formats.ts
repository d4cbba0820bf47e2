import { parseJson } from "../../util/text.js";
import { finishOf, type JobState, type ReplyFormat } from "../job.js";
import { openAiError } from "./openai-format.js";

// Replies in the two APIs that send typed events: OpenAI's Responses and Anthropic's Messages.

type Kind = "reasoning" | "answer" | "call";

const event = (type: string, fields: object = {}): string =>
  `event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`;

/** Both put each part of the output between an event that opens it and one that closes it. */
abstract class PartedFormat implements ReplyFormat {
  readonly contentType = "text/event-stream; charset=utf-8";
  readonly earlyHeaders = true;
  readonly garbage = 'data: {"type":<simulated garbage>\n\n';
  protected readonly parts: { kind: Kind; text: string }[] = [];

  constructor(
    protected readonly id: string,
    protected readonly model: string,
  ) {}

  abstract error(message: string): string;
  abstract errorBody(message: string, status: number): unknown;
  protected abstract start(state: JobState): string;
  /** These three are of the last part. */
  protected abstract open(kind: Kind, state: JobState): string;
  protected abstract delta(kind: Kind, text: string): string;
  protected abstract close(state: JobState): string;
  protected abstract finish(state: JobState): string;
  /** With all its parts. */
  protected abstract reply(state: JobState): object;

  chunk(text: string, isReasoning: boolean, state: JobState): string {
    return this.add(isReasoning ? "reasoning" : "answer", text, state);
  }

  callChunk(piece: string, _isFirst: boolean, state: JobState): string {
    return this.add("call", piece, state);
  }

  end(state: JobState): string {
    return this.beforeNext(state) + this.finish(state);
  }

  whole(answer: string, reasoning: string, state: JobState): unknown {
    const texts = { reasoning, answer, call: state.call?.arguments ?? "" };
    for (const [kind, text] of Object.entries(texts)) if (text) this.parts.push({ kind: kind as Kind, text });
    return this.reply(state);
  }

  private beforeNext(state: JobState): string {
    return this.parts.length === 0 ? this.start(state) : this.close(state);
  }

  private add(kind: Kind, text: string, state: JobState): string {
    let [part, events] = [this.parts.at(-1), ""];
    if (part?.kind !== kind) {
      events = this.beforeNext(state);
      part = { kind, text: "" };
      this.parts.push(part);
      events += this.open(kind, state);
    }
    part.text += text;
    return events + this.delta(kind, text);
  }
}

const DELTAS = { reasoning: "reasoning_text", answer: "output_text", call: "function_call_arguments" };

export class ResponsesFormat extends PartedFormat {
  readonly errorBody = openAiError;

  error(message: string): string {
    return event("response.failed", {
      response: { id: this.id, status: "failed", error: { code: "server_error", message } },
    });
  }

  protected start(): string {
    return event("response.created", {
      response: { id: this.id, object: "response", status: "in_progress", output: [] },
    });
  }

  protected open(_kind: Kind, state: JobState): string {
    return this.itemEvent("added", state);
  }

  protected delta(kind: Kind, delta: string): string {
    const output_index = this.parts.length - 1;
    return event(`response.${DELTAS[kind]}.delta`, {
      item_id: `${this.id}-${output_index}`,
      output_index,
      delta,
    });
  }

  protected close(state: JobState): string {
    return this.itemEvent("done", state);
  }

  protected finish(state: JobState): string {
    return event(finishOf(state) === "length" ? "response.incomplete" : "response.completed", {
      response: this.reply(state),
    });
  }

  protected reply(state: JobState): object {
    const { tokens, cachedTokens, fault, job } = state;
    const isCut = finishOf(state) === "length";
    const usage = {
      input_tokens: job.prompt.tokens,
      input_tokens_details: { cached_tokens: cachedTokens },
      output_tokens: tokens,
      output_tokens_details: { reasoning_tokens: Math.min(tokens, job.output.reasoningTokens) },
      total_tokens: job.prompt.tokens + tokens,
    };
    return {
      id: this.id,
      object: "response",
      model: this.model,
      status: isCut ? "incomplete" : "completed",
      incomplete_details: isCut ? { reason: "max_output_tokens" } : null,
      output: this.parts.map((_, at) => this.item(at, state)),
      usage: fault === "no_usage" ? null : usage,
    };
  }

  private itemEvent(stage: string, state: JobState): string {
    const output_index = this.parts.length - 1;
    return event(`response.output_item.${stage}`, { output_index, item: this.item(output_index, state) });
  }

  private item(at: number, { call }: JobState): object {
    const [{ kind, text }, id] = [this.parts[at] as (typeof this.parts)[number], `${this.id}-${at}`];
    if (kind === "call")
      return { id, type: "function_call", call_id: `call-${id}`, name: call?.name, arguments: text };
    const content = text ? [{ type: DELTAS[kind], text }] : [];
    return kind === "answer"
      ? { id, type: "message", role: "assistant", content }
      : { id, type: "reasoning", summary: [], content };
  }
}

const STOP_REASONS = { stop: "end_turn", length: "max_tokens", tool_calls: "tool_use" };

export const anthropicError = (message: string, status: number): object => ({
  type: "error",
  error: { type: status < 500 ? "invalid_request_error" : "api_error", message },
});

export class MessagesFormat extends PartedFormat {
  readonly errorBody = anthropicError;

  error(message: string): string {
    return event("error", anthropicError(message, 500));
  }

  protected start(state: JobState): string {
    const usage = { ...this.usage(state), output_tokens: 0 };
    return event("message_start", { message: { ...this.reply(state), stop_reason: null, usage } });
  }

  protected open(kind: Kind, state: JobState): string {
    return event("content_block_start", {
      index: this.parts.length - 1,
      content_block: this.block(kind, "", state),
    });
  }

  protected delta(kind: Kind, text: string): string {
    const deltas = {
      reasoning: { type: "thinking_delta", thinking: text },
      answer: { type: "text_delta", text },
      call: { type: "input_json_delta", partial_json: text },
    };
    return event("content_block_delta", { index: this.parts.length - 1, delta: deltas[kind] });
  }

  protected close(): string {
    return event("content_block_stop", { index: this.parts.length - 1 });
  }

  protected finish(state: JobState): string {
    const delta = { stop_reason: STOP_REASONS[finishOf(state)] };
    return event("message_delta", { delta, usage: this.usage(state) }) + event("message_stop");
  }

  protected reply(state: JobState): object {
    return {
      id: this.id,
      type: "message",
      role: "assistant",
      model: this.model,
      content: this.parts.map(({ kind, text }) => this.block(kind, text, state)),
      stop_reason: STOP_REASONS[finishOf(state)],
      usage: this.usage(state),
    };
  }

  private block(kind: Kind, text: string, { call }: JobState): object {
    if (kind === "call")
      return { type: "tool_use", id: `call-${this.id}`, name: call?.name, input: parseJson(text) ?? {} };
    return kind === "answer" ? { type: "text", text } : { type: "thinking", thinking: text, signature: "" };
  }

  private usage({ tokens, cachedTokens, fault, job }: JobState): object | undefined {
    if (fault === "no_usage") return undefined;
    return {
      input_tokens: job.prompt.tokens - cachedTokens,
      cache_read_input_tokens: cachedTokens,
      output_tokens: tokens,
    };
  }
}
