import { TextDigest } from "./text-digest.js";

/** The marks that models put around their thinking, and that a server without a parser for them passes on. */
const TAGS = [
  ...["think", "thinking", "thought", "seed:think"].map((name) => [`<${name}>`, `</${name}>`]),
  ["[THINK]", "[/THINK]"],
  ["◁think▷", "◁/think▷"],
] as [open: string, close: string][];
/** The one that chat templates open for the model, so that only its end is sent. */
const UNOPENED_CLOSE = "</think>";
/** So much white space is an answer, whatever follows it. */
const MAX_LEADING_CHARS = 64;

/** A reply's text, sorted into reasoning and answer. Tags may be cut anywhere, and belong to neither. */
export class OutputText {
  answer: TextDigest;
  reasoning: TextDigest;
  reasoningChunks = 0;
  tFirstAnswer: number | null = null;
  /** How many of the first chunks held no more than an opening tag. */
  openingChunks = 0;
  private part: "start" | "thought" | "answer" = "start";
  /** The tag that would end a thought; null once none can. */
  private close: string | null = UNOPENED_CLOSE;
  /** Text that may yet turn out to be a tag, and when its start came. */
  private held = "";
  private tHeld = 0;
  private skipsSpace = false;
  private chunks = 0;

  constructor(private readonly keeps: boolean) {
    this.answer = new TextDigest(keeps);
    this.reasoning = new TextDigest(keeps);
  }

  /** Reasoning that the server has set apart itself, so that tags in the answer are only text. */
  addReasoning(text: string): void {
    const isOpening = (start: string): boolean => start === "" || TAGS.some(([open]) => open === start);
    if (this.chunks === 0 && this.openingChunks === this.reasoningChunks && isOpening(text.trim()))
      this.openingChunks++;
    this.reasoning.add(text);
    this.reasoningChunks++;
    if (this.part === "thought") return;
    this.end();
    this.part = "answer";
    this.close = null;
  }

  addContent(content: string, t: number): void {
    this.chunks++;
    if (!this.held) this.tHeld = t;
    const text = this.held + content;
    this.held = "";
    const rest = this.part === "start" ? this.afterOpening(text) : text;
    if (this.part === "start") return;
    if (this.part === "thought") this.reasoningChunks++;
    this.sort(rest, t);
    if (this.part === "thought" && this.reasoning.length === 0) this.openingChunks = this.chunks;
  }

  /** What was held back is text after all. */
  end(): void {
    this.put(this.held, this.tHeld);
    this.held = "";
  }

  private afterOpening(text: string): string {
    const start = text.trimStart();
    const tag = TAGS.find(([open]) => start.startsWith(open));
    if (tag) {
      [this.part, this.close, this.skipsSpace] = ["thought", tag[1], true];
      this.reasoningChunks += this.chunks - 1;
      return start.slice(tag[0].length);
    }
    if (text.length < MAX_LEADING_CHARS && TAGS.some(([open]) => open.startsWith(start))) this.held = text;
    else this.part = "answer";
    return text;
  }

  private sort(text: string, t: number): void {
    const { close, tHeld } = this;
    const at = close === null ? -1 : text.indexOf(close);
    if (close === null || at < 0) {
      const from = close === null ? -1 : text.lastIndexOf(close[0] as string);
      this.held = from >= 0 && close?.startsWith(text.slice(from)) ? text.slice(from) : "";
      this.put(text.slice(0, text.length - this.held.length), tHeld);
      if (from > 0) this.tHeld = t;
      return;
    }
    this.put(text.slice(0, at), tHeld);
    if (this.part === "answer") {
      [this.reasoning, this.answer] = [this.answer, new TextDigest(this.keeps)];
      [this.reasoningChunks, this.tFirstAnswer] = [this.chunks, null];
    }
    [this.part, this.close, this.skipsSpace] = ["answer", null, true];
    this.put(text.slice(at + close.length), t);
  }

  private put(piece: string, t: number): void {
    const text = this.skipsSpace ? piece.trimStart() : piece;
    if (!text) return;
    this.skipsSpace = false;
    if (this.part !== "thought") this.tFirstAnswer ??= t;
    (this.part === "thought" ? this.reasoning : this.answer).add(text);
  }
}
