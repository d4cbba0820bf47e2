import type { TextLine } from "../schema/stream-details.js";
import type { StreamLine } from "../schema/stream-line.js";
import { errorText } from "../util/loose.js";
import { clip, parseJson } from "../util/text.js";
import type { Counter } from "../util/tokens.js";
import type { Ending, Failure, ReplyReader } from "../wire/link.js";
import { Arrivals } from "./arrivals.js";
import type { Recording } from "./speech/track.js";

const MAX_ERROR_BYTES = 64 * 1024;

/** The fields of a line that its reply decides. Those left out are null. */
export type Measured = Partial<StreamLine>;

export type Texts = Pick<TextLine, "reasoning" | "answer" | "tool_calls">;

/** The part of a reply's figures that waits for its text to be counted. */
export interface Recounting {
  heldBytes: number;
  by(counter: Counter): Promise<Measured>;
}

/** Turns a reply's timed bytes into a line's figures. This part deals with HTTP; a subclass reads the content. */
export abstract class Meter implements ReplyReader {
  status: number | null = null;
  headers = new Map<string, string>();
  readonly arrivals = new Arrivals();
  protected failure: Failure | null = null;
  /** The content said that nothing follows. */
  protected ended = false;
  private errorBody = "";

  protected abstract content(bytes: Buffer, t: number): void;
  /** Reads what is left, and says why the content is no success, if it is none. */
  protected abstract conclude(transport: Failure | null): Failure | null;
  /** What was seen, and for a success, what follows from it. */
  protected abstract figures(tSend: number, ok: boolean): Measured;

  get done(): boolean {
    return this.ended || this.failure !== null || this.errorBody.length > MAX_ERROR_BYTES;
  }

  private get refused(): boolean {
    return this.status !== null && this.status >= 300;
  }

  head(status: number, headers: Map<string, string>): void {
    this.status = status;
    this.headers = headers;
    const encoding = headers.get("content-encoding") ?? "identity";
    if (encoding === "identity" || this.refused) return;
    const message = `the reply is compressed (${encoding}), which holds output back. Turn that off in the server or proxy`;
    this.failure = { kind: "protocol", message };
  }

  body(bytes: Buffer, t: number, blindS = 0): void {
    if (this.done) return;
    this.arrivals.blindS = blindS;
    if (this.refused) this.errorBody += bytes.toString();
    else this.content(bytes, t);
  }

  result({ tSend, tEnd, failure: transport, hasKernelStamps, mergedPackets }: Ending): Measured {
    const concluded = this.refused ? this.refusal() : this.conclude(transport);
    const failure = this.failure ?? concluded;
    return {
      ...this.figures(tSend, failure === null),
      ok: failure === null,
      error: failure?.message.toWellFormed() ?? null,
      error_kind: failure?.kind ?? null,
      t_send: tSend,
      t_end: tEnd,
      http_status: this.status,
      stamp_source: hasKernelStamps ? "kernel" : "user",
      merged_packets: mergedPackets,
      ...(hasKernelStamps && this.arrivals.doubts(mergedPackets)),
    };
  }

  /** After `result`, where the stream itself does not vouch for its count. */
  recounting(): Recounting | null {
    return null;
  }

  /** After `result`: each chunk's tokens, where the server counted as it went. */
  chunkTokens(): number[] | null {
    return null;
  }

  /** After `result`, under `save_text`. */
  texts(): Texts {
    return { reasoning: null, answer: null };
  }

  /** After `result`: the figures of work that was put off, if any was. The line waits for them. */
  afterwards(): Promise<Measured> | null {
    return null;
  }

  /** After that work: a file to keep under `save_audio`. */
  recording(): Recording | null {
    return null;
  }

  private refusal(): Failure {
    const payload = parseJson(this.errorBody);
    // A proxy's error is a page, which stands as it is.
    let words = payload === undefined ? clip(this.errorBody.trim(), 300) : errorText(payload);
    const location = this.headers.get("location");
    if (location) words = `redirected to ${location}. Use that as url`;
    return { kind: "http", message: `HTTP ${this.status}${words && `: ${words}`}` };
  }
}
