import type { StreamLine } from "../schema/stream-line.js";
import { roughTokens } from "../util/tokens.js";
import type { Recurrence } from "./cache-miss.js";
import type { Sizes } from "./cell-prompts.js";
import type { Message } from "./prompt.js";
import { type Request, requestText } from "./request.js";
import { SentPassages } from "./seen-prefixes.js";
import type { Passage, Session, Turn } from "./session.js";
import type { Writer } from "./writer.js";

/** What a later turn needs of an earlier one. */
interface Heard {
  promptTokens: number | null;
  answer?: string;
  answerTokens?: number | null;
  /** It had reasoning or calls, which are not sent back. */
  hadMore?: boolean;
}

/** A session that is being sent. It makes each turn's request, from the replies so far. */
export class OpenSession {
  readonly first: number;
  private readonly heard = new Map<number, Heard>();
  private readonly sent = new SentPassages();
  private ofFill: Partial<StreamLine> = {};

  constructor(
    readonly session: Session,
    private readonly sizes: Sizes,
  ) {
    this.first = session.joined?.turn ?? 0;
  }

  /** The untimed request that goes before its first, if one does. */
  fill(): Request | undefined {
    const { fill: messages, tools } = this.session;
    if (messages) return { messages, tools, maxTokens: 1 };
    const { base } = this.turnAt(this.first);
    return base === undefined ? undefined : { ...this.requestAt(base), maxTokens: 1 };
  }

  /** A fill that failed shows as a miss. */
  noteFill({ prompt_tokens = null, server_prefill_ms, total_s }: Partial<StreamLine>): void {
    const { base } = this.turnAt(this.first);
    if (base !== undefined) this.heard.set(base, { promptTokens: prompt_tokens });
    else
      this.ofFill = {
        ...(prompt_tokens !== null && { cacheable_tokens: prompt_tokens }),
        fill_ms: server_prefill_ms ?? (total_s ? 1000 * total_s : null),
      };
  }

  isAnswerNeeded(index: number): boolean {
    return this.session.turns[index + 1]?.reply === "live";
  }

  noteReply(index: number, line: Partial<StreamLine>, answer: string): void {
    const hadMore = !!(line.reasoning_chars || line.reasoning_tokens || line.tool_calls);
    this.heard.set(index, {
      promptTokens: line.prompt_tokens ?? null,
      answer,
      answerTokens: answerTokens(line),
      hadMore,
    });
  }

  /** What its prompt holds of the first turn that it waits for. Undefined if that was not answered, or not counted. */
  recurrenceAt(index: number): Recurrence | undefined {
    const { after, passage, recurrence, reply, messages } = this.turnAt(index);
    const {
      promptTokens: prefix,
      answerTokens: live,
      hadMore = false,
    } = this.heard.get(after[0] as number) ?? {};
    if (!prefix || live === undefined) return undefined;
    if (passage) return recurrence;
    if (reply === "live") return { prefix, changed: 0, reply: live ?? 0, isReplyChanged: hadMore };
    const recorded = messages.slice(
      0,
      Math.max(
        0,
        messages.findIndex(({ role }) => role !== "assistant"),
      ),
    );
    return {
      prefix,
      changed: 0,
      reply: reply ?? roughTokens(requestText({ messages: recorded })),
      isReplyChanged: true,
    };
  }

  requestAt(index: number): Request {
    const { tools, fields } = this.session;
    const { maxTokens, labels, passage } = this.turnAt(index);
    const { messages, before, spans } = passage ? this.generated(index) : this.written(index);
    return {
      messages,
      tools,
      fields,
      maxTokens,
      spans,
      labels: { ...labels, ...before, ...(index === 0 && this.ofFill) },
    };
  }

  private turnAt(index: number): Turn {
    return this.session.turns[index] as Turn;
  }

  /** The turns that its prompt is made of, from the first to itself. */
  private lineage(index: number): number[] {
    const indices: number[] = [];
    for (let at: number | undefined = index; at !== undefined; at = this.turnAt(at).base) indices.push(at);
    return indices.reverse();
  }

  private written(index: number): Built {
    const messages = this.lineage(index).flatMap((at) => {
      const { messages: own, reply, base } = this.turnAt(at);
      return reply === "live"
        ? [{ role: "assistant", content: this.heard.get(base as number)?.answer ?? "" }, ...own]
        : own;
    });
    const { base, reply = null } = this.turnAt(index);
    if (base === undefined) return { messages };
    const { promptTokens = null, answerTokens: live = null } = this.heard.get(base) ?? {};
    const replyTokens = reply === "live" ? live : reply;
    const context_tokens = promptTokens === null || replyTokens === null ? null : promptTokens + replyTokens;
    return {
      messages,
      before: { context_tokens, cacheable_tokens: reply === "live" ? context_tokens : promptTokens },
    };
  }

  private generated(index: number): Built {
    const { writer, frame } = this.sizes as { writer: Writer; frame: number };
    const { messages, passage } = this.turnAt(index) as Required<Turn>;
    const own = this.lineage(index).map((at) => this.turnAt(at).passage as Passage);
    const branches = [...(own[0]?.trunk ?? []), ...own];
    const spans = branches.map(({ place, shared }, nth) => ({
      place,
      from: shared,
      to: Math.min(passage.tokens, branches[nth + 1]?.shared ?? passage.tokens),
    }));
    const head = frame + writer.openingTokens;
    const starts = branches.map(({ shared, place, tokens }) => ({
      start: Math.max(0, shared - head),
      place,
      question: tokens - frame,
    }));
    const content = writer.question(passage.tokens - frame, writer.along(starts));
    const last = messages.at(-1) as Message;
    return {
      messages: [...messages.slice(0, -1), { ...last, content: last.content + content }],
      before: { cacheable_tokens: this.sent.add(spans) },
      spans: this.session.sharesText ? spans : undefined,
    };
  }
}

interface Built extends Pick<Request, "messages" | "spans"> {
  /** What came before the turn, in tokens: all of it, and the part that the server has computed. */
  before?: Partial<Pick<StreamLine, "context_tokens" | "cacheable_tokens">>;
}

/** Reasoning is not sent back. Without its own count, it takes the share of the tokens that it has of the text. */
function answerTokens({
  completion_tokens: all = null,
  reasoning_tokens,
  text_chars,
  reasoning_chars,
}: Partial<StreamLine>): number | null {
  if (all === null) return null;
  const share = (reasoning_chars ?? 0) / ((text_chars ?? 0) + (reasoning_chars ?? 0)) || 0;
  return all - (reasoning_tokens || Math.round(all * share));
}
