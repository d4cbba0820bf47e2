import type { Format, Output, Progress } from "../job.js";

export interface OllamaReply {
  id: string;
  model: string;
  chat: boolean;
  promptTokens: number;
  output: Output;
  received: number;
  loadSeconds: number;
}

export function ollamaError(message: string): unknown {
  return { error: message };
}

export function ollamaText(chat: boolean, content: string, thinking?: string): object {
  return chat ? { message: { role: "assistant", content, thinking } } : { response: content, thinking };
}

/** Replies as Ollama's native API spells them, with the request's id added. */
export class OllamaFormat implements Format {
  readonly contentType = "application/x-ndjson";
  readonly earlyHeaders = false;
  readonly garbage = '{"model":<simulated garbage>\n';
  private readonly reply: OllamaReply;
  private readonly envelope: object;
  private readonly lineStart: string;

  constructor(reply: OllamaReply) {
    this.reply = reply;
    this.envelope = { id: reply.id, model: reply.model, created_at: new Date().toISOString() };
    this.lineStart = JSON.stringify(this.envelope).slice(0, -1);
  }

  chunk(text: string, isReasoning: boolean): string {
    const value = isReasoning ? `"","thinking":"${text}"` : `"${text}"`;
    const content = this.reply.chat
      ? `"message":{"role":"assistant","content":${value}}`
      : `"response":${value}`;
    return `${this.lineStart},${content},"done":false}\n`;
  }

  end(progress: Progress): string {
    return `${JSON.stringify(this.whole("", "", progress))}\n`;
  }

  error(message: string): string {
    return `${JSON.stringify(ollamaError(message))}\n`;
  }

  errorBody(message: string): unknown {
    return ollamaError(message);
  }

  whole(answer: string, reasoning: string, progress: Progress): unknown {
    return {
      ...this.envelope,
      ...ollamaText(this.reply.chat, answer, reasoning || undefined),
      done: true,
      done_reason: progress.tokens === 0 ? "stop" : this.reply.output.finishReason,
      ...(progress.fault !== "no_usage" && this.counts(progress)),
    };
  }

  private counts({ started, tokens, firstGenerated, lastGenerated }: Progress): object {
    const { received, loadSeconds, promptTokens } = this.reply;
    return {
      total_duration: nanoseconds(lastGenerated - received),
      load_duration: nanoseconds(loadSeconds),
      // As in Ollama, the count stays whole on a cache hit while the duration collapses.
      prompt_eval_count: promptTokens,
      prompt_eval_duration: nanoseconds(firstGenerated - (started ?? received)),
      eval_count: tokens,
      eval_duration: nanoseconds(lastGenerated - firstGenerated) || undefined,
    };
  }
}

function nanoseconds(seconds: number): number {
  return Math.round(seconds * 1e9);
}
