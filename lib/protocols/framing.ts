import { StringDecoder } from "node:string_decoder";
import { createParser, type EventSourceParser } from "eventsource-parser";
import { LineSplitter } from "../util/split-json.js";
import { clip, MIB } from "../util/text.js";

export const MAX_EVENT_MIB = 8;

/** What a body that starts with a brace is: an event a line, or one document. */
type JsonBody = "lines" | "whole";

/** Cuts a body into its events, wherever the reads happen to cut it. */
export class Framer {
  /** The start of text that belongs to no event, such as a web page. */
  stray = "";
  /** What has come since the last event. Comments count, as the parser may hold data from between them. */
  heldBytes = 0;
  /** The size of the event that is being read, in characters. */
  private size = 0;
  private largest = 0;
  private readonly decoder = new StringDecoder("utf8");
  private sse: EventSourceParser | undefined;
  private started = false;
  private lines = new LineSplitter();

  constructor(
    private readonly jsonBody: JsonBody,
    private readonly onEvent: (data: string, type?: string) => void,
  ) {}

  get isOverLimit(): boolean {
    return this.largest > MAX_EVENT_MIB * MIB;
  }

  feed(bytes: Buffer): void {
    let text = this.decoder.write(bytes);
    if (!this.started) {
      text = text.trimStart();
      if (!text) return;
      this.started = true;
      // The first character decides, as servers and proxies get Content-Type wrong.
      if (!text.startsWith("{")) this.sse = this.sseParser();
    }
    this.size += text.length;
    this.heldBytes += bytes.length;
    if (this.sse) this.sse.feed(text);
    else if (this.jsonBody === "whole") this.lines.pending.text += text;
    else for (const line of this.lines.push(text)) this.emit(line.text);
    this.largest = Math.max(this.largest, this.size);
  }

  /** Hands over a last event that lacks its delimiter. */
  flush(): void {
    if (this.sse) this.sse.feed("\n\n");
    else this.emit(this.lines.pending.text);
  }

  /** Lets go of an event that will never be whole. */
  discard(): void {
    this.sse?.reset();
    this.lines = new LineSplitter();
  }

  private emit(data: string, type?: string): void {
    this.size = this.heldBytes = 0;
    this.largest = Math.max(this.largest, data.length);
    if (!this.isOverLimit && data.trim()) this.onEvent(data, type);
  }

  private sseParser(): EventSourceParser {
    return createParser({
      onEvent: ({ data, event }) => this.emit(data, event),
      onComment: () => {
        this.size = 0;
      },
      onError: ({ field, value, line }) => {
        // Older llama.cpp builds send a failure as a field of their own.
        if (field === "error") this.emit(value ?? "", "error");
        else this.stray ||= clip(line ?? "", 200);
      },
    });
  }
}
