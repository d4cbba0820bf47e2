import type { Settings } from "../../plan/cell.js";
import { describeError } from "../../util/errors.js";
import { errorText } from "../../util/loose.js";
import { clip, isRecord, parseJson } from "../../util/text.js";
import type { Failure } from "../../wire/link.js";
import { Framer, MAX_EVENT_MIB } from "../framing.js";
import { type Measured, Meter, type Recounting, type Texts } from "../meter.js";
import type { Decoder, Protocol } from "../protocol.js";
import { type Asked, Tally } from "./tally.js";

const EVENT_TOO_LARGE: Failure = {
  kind: "client_limit",
  message: `one event passed the limit of ${MAX_EVENT_MIB} MiB. Check that the url is an LLM server's, and that it streams`,
};
const NO_END: Failure = {
  kind: "truncated",
  message:
    "the stream stopped without a finish reason or an end mark. The server failed, or it cut off output that repeated itself",
};
const EMPTY: Failure = {
  kind: "empty",
  message: "the reply held no output. If the model stops at once, try another prompt",
};

/** Measures a reply of text events. */
export class TextMeter extends Meter {
  private readonly tally: Tally;
  private readonly framer: Framer;
  private readonly decoder: Decoder;
  private t = 0;
  private events = 0;
  private flushing = false;

  constructor(
    protocol: Protocol,
    settings: Settings,
    private readonly asked: Asked = {},
    private readonly parse: (json: string) => unknown = parseJson,
  ) {
    super();
    const { stream: streamed } = settings;
    this.decoder = protocol.decoder(settings);
    this.tally = new Tally(this.arrivals, streamed, asked.keepsText ?? false);
    const jsonBody = protocol.framing === "ndjson" && streamed ? "lines" : "whole";
    this.framer = new Framer(jsonBody, (data, type) => this.onEvent(data, type));
  }

  get heldBytes(): number {
    return this.framer.heldBytes + this.tally.heldBytes;
  }

  override recounting(): Recounting | null {
    const { tally } = this;
    return tally.needsCounter
      ? { heldBytes: tally.heldBytes, by: (counter) => tally.recount(counter) }
      : null;
  }

  override chunkTokens(): number[] | null {
    return this.tally.chunkTokens;
  }

  override texts(): Texts {
    const { text, toolCalls } = this.tally;
    const tool_calls =
      this.asked.tools && toolCalls.calls.map(({ name, arguments: json }) => ({ name, arguments: json }));
    return { reasoning: text.reasoning.text, answer: text.answer.text, tool_calls };
  }

  protected content(bytes: Buffer, t: number): void {
    this.t = t;
    this.framer.feed(bytes);
    if (this.framer.isOverLimit && !this.ended) this.failure ??= EVENT_TOO_LARGE;
  }

  protected conclude(transport: Failure | null): Failure | null {
    this.flushing = true;
    if (!transport && !this.done) this.framer.flush();
    this.framer.discard();
    // A connection may drop after the finish reason, but a reply that goes on without end or sense is no success.
    if (!this.ended && (transport?.kind === "protocol" || transport?.kind === "client_limit"))
      return transport;
    if (this.ended || this.tally.told.finishReason)
      return this.tally.hasOutput ? null : emptyAfter(this.tally.told.reasoningTokens);
    if (transport || this.events > 0) return transport ?? NO_END;
    return this.framer.stray ? notAnEvent(this.framer.stray) : EMPTY;
  }

  protected figures(tSend: number, ok: boolean): Measured {
    return this.tally.figures(tSend, ok, this.asked);
  }

  private onEvent(data: string, type?: string): void {
    if (this.done || type === "ping") return;
    this.events++;
    if (data.startsWith("[DONE]")) {
      this.ended = true;
      return;
    }
    const payload = this.parse(data);
    if (type === "error") this.failure = { kind: "server", message: errorText(payload ?? data) };
    else if (isRecord(payload)) this.decode(payload);
    // Half an event at the very end of a stream is a cut, not a foreign protocol.
    else this.failure = this.flushing && this.events > 1 ? NO_END : notAnEvent(data);
  }

  private decode(payload: Record<string, unknown>): void {
    try {
      const event = this.decoder(payload);
      this.tally.add(event, this.t);
      if (event.error) this.failure = { kind: "server", message: event.error };
      this.ended = event.done === true;
    } catch (error) {
      // A user's own backend may throw.
      this.failure = { kind: "protocol", message: `an event could not be decoded: ${describeError(error)}` };
    }
  }
}

function emptyAfter(reasoningTokens: number | undefined): Failure {
  if (!reasoningTokens) return EMPTY;
  return {
    kind: "empty",
    message: `the reply held no output, as hidden reasoning took ${reasoningTokens} tokens of the limit. Raise max_tokens, or lower thinking`,
  };
}

function notAnEvent(text: string): Failure {
  return {
    kind: "protocol",
    message: `expected a JSON event, got ${JSON.stringify(clip(text, 120))}. Check url and backend`,
  };
}
