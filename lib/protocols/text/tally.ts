import { median, quantileSorted, sum } from "simple-statistics";
import { type Counter, countTokens, countTolerance, roughTokens } from "../../util/tokens.js";
import type { Tool } from "../../workload/request.js";
import type { Arrivals } from "../arrivals.js";
import type { Measured } from "../meter.js";
import type { StreamEvent } from "../protocol.js";
import { OutputText } from "./output-text.js";
import { firstBurst } from "./pace.js";
import { periodOf } from "./text-digest.js";
import {
  checkCall,
  checkTokens,
  type Evidence,
  isMiscounted,
  needsNoCounter,
  outputTokens,
} from "./token-check.js";
import { ToolCalls } from "./tool-calls.js";

type Told = Omit<StreamEvent, "answer" | "reasoning" | "toolCall" | "done" | "error" | "mayBeRunning">;

/** What the request says of its reply. */
export type Asked = Partial<Pick<Evidence, "maxTokens" | "endTokens">> & {
  keepsText?: boolean;
  tools?: Tool[];
};

/** What a short string takes in an array, besides its characters. */
const PIECE_BYTES = 24;
/** An opening tag that comes this long, and this many usual gaps, before the first thought was not the model's. */
const [EARLY_TAG_S, EARLY_TAG_GAPS] = [0.02, 4];

/** Adds up a text stream's events. Events of one read share its time. */
export class Tally {
  readonly told: Told = {};
  readonly text: OutputText;
  readonly toolCalls = new ToolCalls();
  private readonly pieces: Evidence["pieces"] = [];
  /** Of a stream that has succeeded. */
  private evidence: Evidence | undefined;
  private tFinish: number | undefined;
  private tClosingCount: number | undefined;
  /** The server's count so far; 0 unless it has given one from the first output on. */
  private running = 0;
  /** The tokens of each chunk, for as long as every one has come with that count. */
  private counts: number[] | null = [];

  constructor(
    private readonly arrivals: Arrivals,
    private readonly streamed: boolean,
    keepsText: boolean,
  ) {
    this.text = new OutputText(keepsText);
  }

  get hasOutput(): boolean {
    return this.arrivals.reads > 0;
  }

  get heldBytes(): number {
    const { answer, reasoning } = this.text;
    return (
      (this.counts ? 2 : 1) * this.arrivals.heldBytes +
      PIECE_BYTES * this.pieces.length +
      answer.length +
      reasoning.length +
      answer.heldBytes +
      reasoning.heldBytes
    );
  }

  /** The tokens of each chunk, if the server's running count covers them all. */
  get chunkTokens(): number[] | null {
    return this.hasOutput ? this.counts : null;
  }

  add(event: StreamEvent, t: number): void {
    const { answer, reasoning } = event;
    const calls = event.toolCall === true ? [{}] : event.toolCall;
    const toolCall = !!calls && calls.length > 0;
    const before = this.running;
    const counted = this.advanceRunningCount(event);
    this.noteTold(event);
    if (event.finishReason || event.done) this.tFinish ??= t;
    if (event.completionTokens) this.tClosingCount = t;
    if (!(answer || reasoning || toolCall || counted)) {
      this.arrivals.addOther(t);
      return;
    }

    const { text } = this;
    this.arrivals.add(t);
    if (this.running === 0 || !event.completionTokens) this.counts = null;
    this.counts?.push(this.running - before);
    this.pieces.push((reasoning ?? "") + (answer ?? "") || (toolCall ? null : ""));
    if (reasoning) text.addReasoning(reasoning);
    if (answer) text.addContent(answer, t);
    if (!toolCall) return;
    text.tFirstAnswer ??= t;
    this.toolCalls.add(calls, t);
  }

  /** Name by name, as a loop over them would cost a tenth of a chunk's parsing. */
  private noteTold(event: StreamEvent): void {
    const { told } = this;
    told.finishReason = event.finishReason ?? told.finishReason;
    told.model = event.model ?? told.model;
    told.reasoningTokens = event.reasoningTokens ?? told.reasoningTokens;
    told.totalTokens = event.totalTokens ?? told.totalTokens;
    told.cachedTokens = event.cachedTokens ?? told.cachedTokens;
    told.draftTokens = event.draftTokens ?? told.draftTokens;
    told.acceptedDraftTokens = event.acceptedDraftTokens ?? told.acceptedDraftTokens;
    told.queueMs = event.queueMs ?? told.queueMs;
    told.loadMs = event.loadMs ?? told.loadMs;
    told.prefillMs = event.prefillMs ?? told.prefillMs;
    told.decodeMs = event.decodeMs ?? told.decodeMs;
    // Ollama fills every chunk but the last with a usage of zeros.
    told.promptTokens = event.promptTokens || told.promptTokens;
    told.completionTokens = event.completionTokens || told.completionTokens;
  }

  private advanceRunningCount(event: StreamEvent): boolean {
    const { completionTokens = 0, mayBeRunning, finishReason, answer, reasoning } = event;
    if (!mayBeRunning || this.told.finishReason || completionTokens <= this.running) return false;
    // A count that first shows up late, or only with the finish, is the closing usage.
    if (this.running === 0 && (this.hasOutput || (finishReason && !answer && !reasoning))) return false;
    this.running = completionTokens;
    return true;
  }

  /** Call it once. */
  figures(tSend: number, ok: boolean, { maxTokens = null, endTokens = 1, tools }: Asked): Measured {
    const { told, text, arrivals, pieces, streamed, toolCalls } = this;
    const { times } = arrivals;
    text.end();
    const [answer, reasoning] = [text.answer.end(toolCalls.text), text.reasoning.end()];
    const { completionTokens: tokens, reasoningTokens } = outputTokens(told, pieces, maxTokens);
    const dropped = this.dropEarlyTag();
    // Only some APIs tell of the tokens that open a call, and TTFT must mean the same on all.
    const opening = pieces.findIndex((piece) => piece !== "");
    if (pieces[opening] === null) this.drop(opening);
    const hasCalls = toolCalls.calls.length > 0;
    const seen: Measured = {
      t_first_token: times[0],
      t_last_token: times.at(-1),
      t_first_answer: text.tFirstAnswer,
      prompt_tokens: told.promptTokens,
      completion_tokens: tokens ?? (streamed ? times.length : null),
      reasoning_tokens: reasoningTokens,
      token_source: tokens ? "usage" : streamed ? "chunks" : null,
      chunks: times.length,
      reads: arrivals.reads,
      draft_tokens: told.draftTokens,
      accepted_draft_tokens: told.acceptedDraftTokens,
      server_queue_ms: told.queueMs,
      cached_tokens: told.cachedTokens,
      finish_reason: told.finishReason,
      text_sha256: answer.sha256,
      text_chars: answer.chars,
      reasoning_chunks: text.reasoningChunks - dropped,
      reasoning_chars: reasoning.chars,
      repeat_period: periodOf(
        (text.answer.length > text.reasoning.length ? text.answer : text.reasoning).tail,
      ),
      served_model: told.model,
      server_load_ms: told.loadMs,
      server_prefill_ms: told.prefillMs,
      server_decode_ms: told.decodeMs,
      ...(tools && {
        tool_calls: toolCalls.calls.length,
        tool_calls_valid: toolCalls.validAmong(tools),
        t_tool_call: toolCalls.tWhole,
      }),
    };
    if (!ok) return seen;
    const [tFirst, tSent] = [times[0] as number, times.at(-1) as number];
    this.evidence = {
      tSend,
      times,
      tFinish: Math.max(tSent, this.tFinish ?? this.tClosingCount ?? tSent),
      pieces,
      tokens,
      counts: streamed ? this.counts : null,
      hasReasoning: !!reasoningTokens || text.reasoningChunks > 0,
      unsentReasoning: this.unsentReasoning(tokens ?? 0, reasoningTokens ?? 0),
      maxTokens,
      endTokens,
      limit: told.finishReason === "length" ? maxTokens : null,
      serverDecodeS: told.decodeMs && told.decodeMs / 1000,
      speculates: !!told.draftTokens,
      call: hasCalls ? (toolCalls.isHeld ? "held" : "streamed") : null,
    };
    const checked = this.checked(this.evidence);
    // Its first output came after all its tokens.
    if (checked.token_check === "held_call")
      return { ...seen, ...checked, t_first_token: null, t_first_answer: null };
    return {
      ...seen,
      ...checked,
      ...(streamed && {
        ttft_ms: 1000 * (tFirst - tSend),
        ttfa_ms: text.tFirstAnswer === null ? null : 1000 * (text.tFirstAnswer - tSend),
        // A server holds back at least a call's opening, so its gaps are not the model's.
        ...(arrivals.reads > 1 && !hasCalls && gapFigures(times)),
      }),
    };
  }

  /** After `figures`. A tool call is not sent as the model wrote it, so its text cannot be counted. */
  get needsCounter(): boolean {
    return !!this.evidence && !needsNoCounter(this.evidence) && !this.evidence.call;
  }

  /** The figures that change once the text has been counted. */
  async recount(counter: Counter): Promise<Measured> {
    const evidence = this.evidence as Evidence;
    const { pieces, times, tokens } = evidence;
    const text = pieces.join("");
    const all = await countTokens(counter, text);
    const first = await countTokens(counter, pieces.slice(0, firstBurst(times)).join(""));
    const figures = this.checked({ ...evidence, counted: { all, first } });
    if (tokens !== undefined) return figures;
    // A model that repeats one mark makes more tokens than a tokenizer cuts them into.
    if (times.length > all + countTolerance(all) && periodOf(text)) return {};
    return { ...figures, completion_tokens: all, token_source: "tokenizer" };
  }

  private checked(evidence: Evidence): Measured {
    const { tSend, times, tokens, counted } = evidence;
    if (!this.streamed)
      return {
        total_s: (times.at(-1) as number) - tSend,
        token_check: !evidence.call && isMiscounted(evidence) ? "miscount" : null,
      };
    const { check, firstTokens, tLast, rate } = (evidence.call ? checkCall : checkTokens)(evidence);
    return {
      t_last_token: tLast,
      total_s: tLast - tSend,
      first_read_tokens: firstTokens,
      token_check: check,
      decode_tok_s: tokens === undefined && !counted ? null : rate,
    };
  }

  /** The declared reasoning tokens that are not in the reasoning which was sent, as where that is only a summary. */
  private unsentReasoning(tokens: number, declared: number): number {
    const { reasoning, answer, reasoningChunks } = this.text;
    if (declared <= reasoningChunks) return 0;
    const likely = roughTokens(this.pieces.slice(0, reasoningChunks).join(""));
    // The answer shows how many bytes a token has in this language.
    const asInAnswer =
      answer.bytes > 0
        ? (1.3 * reasoning.bytes * (tokens - declared)) / answer.bytes
        : Number.POSITIVE_INFINITY;
    return declared - Math.max(1.15 * likely, Math.min(reasoning.bytes / 1.5, asInAnswer));
  }

  /** Some servers send `<think>` themselves, before the prompt has been read. Returns how many chunks that was. */
  private dropEarlyTag(): number {
    const { times } = this.arrivals;
    const count = this.text.openingChunks;
    if (count === 0 || times.length < count + 2) return 0;
    const gaps = gapsOf(times);
    const wait = Math.max(...gaps.subarray(0, count));
    const usual = Math.max(
      median(Array.from(gaps.subarray(count))),
      (1000 * ((times.at(-1) as number) - (times[count] as number))) / (gaps.length - count) / 2,
    );
    if (wait < Math.max(1000 * EARLY_TAG_S, EARLY_TAG_GAPS * usual)) return 0;
    const early = gaps.indexOf(wait) + 1;
    this.drop(early);
    return early;
  }

  /** The next chunk gets the tokens of those that are dropped. */
  private drop(chunks: number): void {
    this.arrivals.drop(chunks);
    this.pieces.splice(0, chunks);
    this.counts?.splice(0, chunks + 1, sum(this.counts.slice(0, chunks + 1)));
  }
}

/** In milliseconds. */
function gapsOf(times: number[]): Float64Array {
  const gaps = new Float64Array(times.length - 1);
  for (let at = 0; at < gaps.length; at++)
    gaps[at] = 1000 * ((times[at + 1] as number) - (times[at] as number));
  return gaps;
}

function gapFigures(times: number[]): Measured {
  const sorted = Array.from(gapsOf(times).sort());
  return {
    itl_p50_ms: quantileSorted(sorted, 0.5),
    itl_p99_ms: quantileSorted(sorted, 0.99),
    itl_max_ms: sorted.at(-1),
  };
}
