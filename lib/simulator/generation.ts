import { now } from "../util/clock.js";
import { answerText } from "./answer.js";
import type { Job, JobState, SimCall } from "./job.js";
import type { Fault, SimOptions } from "./options.js";
import type { Reply } from "./reply.js";
import type { Timeline } from "./timeline.js";

type JobEnding = "done" | "refused" | "failed" | "abandoned" | "cut_short";

const MIDWAY_FAULTS: (Fault | null)[] = ["in_band_error", "cut_off", "hang", "garbage"];
const FAULT_MESSAGE = "simulated fault: the engine failed";

/** What a generation needs of the engine. */
interface Pacer {
  readonly timeline: Timeline;
  readonly options: SimOptions;
  secondsPerToken(): number;
  onEnd(generation: Generation): void;
}

/** One job's tokens, each written at its deadline and stamped just before the write. */
export class Generation implements JobState {
  /** When it got a slot on a loaded model. */
  started: number | null = null;
  cachedTokens = 0;
  /** Tokens generated so far, reasoning included, and when the first and the latest were. */
  tokens = 0;
  firstGenerated = 0;
  lastGenerated = 0;
  chunks = 0;
  preemptions = 0;
  outcome: JobEnding | null = null;
  /** For each token that was sent, when. */
  readonly tokenTimes: number[] = [];
  /** The tokens that will be generated, which a fault makes fewer than were asked for. */
  readonly goal: number;
  private due = 0;
  private unsent = "";
  private batched = 0;

  constructor(
    readonly job: Job,
    readonly reply: Reply,
    readonly fault: Fault | null,
    private readonly engine: Pacer,
  ) {
    const asked = job.output.reasoningTokens + job.output.answerTokens;
    this.goal = fault === "empty" ? 0 : MIDWAY_FAULTS.includes(fault) ? Math.floor(asked / 2) : asked;
  }

  /** Accepts the request, which may yet have to wait for a slot. */
  open(): void {
    this.reply.onAbandon = () => this.end("abandoned");
    if (!this.job.stream) return;
    this.reply.begin(this.job.format.contentType);
    if (this.job.format.earlyHeaders) this.reply.chunk("");
  }

  /** Goes on at a pace of its own. */
  start(firstTokenDue: number): void {
    this.due = firstTokenDue;
    this.engine.timeline.at(firstTokenDue, this.step);
  }

  /** Takes a token from a batch's step. */
  addToken(): void {
    if (!this.outcome && ++this.batched >= this.nextChunkEnd()) this.emitChunk();
  }

  end(outcome: JobEnding): void {
    if (this.outcome) return;
    this.outcome = outcome;
    this.engine.onEnd(this);
  }

  get call(): SimCall | undefined {
    const { call, reasoningTokens } = this.job.output;
    if (!call || this.tokens <= reasoningTokens) return undefined;
    const name = this.fault === "bad_call" ? "no_such_tool" : call.name;
    return { name, arguments: call.pieces.slice(0, this.tokens - reasoningTokens).join("") };
  }

  /** All its output, as the chat template would word it in a later prompt. */
  get replyText(): string {
    const { prompt, output } = this.job;
    const reasoning = answerText(~prompt.seed, 0, Math.min(this.tokens, output.reasoningTokens));
    const { call } = this;
    return [reasoning, this.answer(this.tokens), call && `${call.name} ${call.arguments}`]
      .filter(Boolean)
      .join("\n");
  }

  /** The answer within the first `tokens` tokens of output. */
  answer(tokens: number): string {
    const { prompt, output, format } = this.job;
    return format.isAudio || output.call ? "" : answerText(prompt.seed, 0, tokens - output.reasoningTokens);
  }

  private readonly step = (): void => {
    if (this.outcome) return;
    const isFirst = this.tokens === 0;
    this.emitChunk();
    if (this.tokens === this.goal) return;
    // Decoding is timed from the real first token, so that a late one does not quicken the rest.
    if (isFirst) this.due = this.firstGenerated;
    this.due += (this.nextChunkEnd() - this.tokens) * this.engine.secondsPerToken();
    this.engine.timeline.at(this.due, this.step);
  };

  private emitChunk(): void {
    this.lastGenerated = now();
    if (this.tokens === 0) this.firstGenerated = this.lastGenerated;
    if (this.tokens < this.goal) this.generate();
    if (this.tokens === this.goal) this.conclude();
    else if (this.job.stream && this.fault !== "buffered") this.reply.chunk(this.takeUnsent(""));
  }

  private nextChunkEnd(): number {
    const { reasoningTokens } = this.job.output;
    const partEnd = this.tokens < reasoningTokens ? reasoningTokens : this.goal;
    return Math.min(this.tokens + this.engine.options.tokens_per_chunk, partEnd, this.goal);
  }

  private generate(): void {
    const from = this.tokens;
    this.tokens = this.nextChunkEnd();
    if (!this.job.stream) return;
    const { prompt, output, format } = this.job;
    const isReasoning = from < output.reasoningTokens;
    if (output.call && !isReasoning) {
      this.addCallChunk(from - output.reasoningTokens);
      return;
    }
    const text = isReasoning
      ? answerText(~prompt.seed, from, this.tokens)
      : answerText(prompt.seed, from - output.reasoningTokens, this.tokens - output.reasoningTokens);
    this.unsent += format.chunk(text, isReasoning, this);
    this.chunks++;
  }

  private addCallChunk(from: number): void {
    const { output, format } = this.job;
    const { pieces, isHeld } = output.call as NonNullable<typeof output.call>;
    if (isHeld && this.tokens < this.goal) return;
    const start = isHeld ? 0 : from;
    this.unsent += format.callChunk?.(
      pieces.slice(start, this.tokens - output.reasoningTokens).join(""),
      start === 0,
      this,
    );
    this.chunks++;
  }

  /** The events that are yet to be written, stamped as leaving now. */
  private takeUnsent(tail: string): string {
    const text = this.unsent + tail;
    this.unsent = "";
    const time = now();
    while (this.tokenTimes.length < this.tokens) this.tokenTimes.push(time);
    return text;
  }

  private conclude(): void {
    const { reply, fault } = this;
    const { format } = this.job;
    if (fault === "hang" || fault === "cut_off") {
      if (this.unsent) reply.chunk(this.takeUnsent(""));
      // A hung stream keeps its slot until the client leaves.
      if (fault === "hang") return;
      reply.cut();
    } else if (this.job.stream) reply.end(this.takeUnsent(this.lastEvents()));
    else reply.send(this.wholeBody(), format.isAudio ? format.contentType : "application/json");
    this.end(fault === "empty" || MIDWAY_FAULTS.includes(fault) ? "failed" : "done");
  }

  private lastEvents(): string {
    const { format } = this.job;
    if (this.fault === "in_band_error") return format.error(FAULT_MESSAGE);
    return this.fault === "garbage" ? format.garbage : format.end(this);
  }

  private wholeBody(): string {
    const { format, prompt, output } = this.job;
    if (this.fault === "garbage") return format.garbage;
    if (this.fault === "in_band_error") return JSON.stringify(format.errorBody(FAULT_MESSAGE, 500));
    const reasoning = answerText(~prompt.seed, 0, Math.min(this.tokens, output.reasoningTokens));
    this.chunks = Math.min(this.tokens, 1);
    const whole = format.whole(this.answer(this.tokens), reasoning, this);
    return this.takeUnsent(format.isAudio ? String(whole) : JSON.stringify(whole));
  }
}
