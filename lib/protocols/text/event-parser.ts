import { parseJson } from "../../util/text.js";

const STRING = String.raw`"[^"\\\0-\x1f]*(?:\\(?:["\\/bfnrt]|u[\da-fA-F]{4})[^"\\\0-\x1f]*)*"`;
const SCALAR = String.raw`(${STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null)`;
/** In valid JSON: a key, or a value that it captures. */
const KEY_OR_VALUE = new RegExp(String.raw`${STRING}\s*:|${SCALAR}`, "g");
/** No JSON text holds this, so it can stand for a value. */
const GAP = "\0";
/** A longer event is no token's. The other two keep the cost down where events are never alike. */
const [MAX_CHARS, MAX_SHAPES, MAX_MISSES] = [2048, 8, 100];
/** A longer slice would keep its whole read in memory. */
const COPIED_CHARS = 12;

interface Leaf {
  json: string;
  holder: Record<string, unknown>;
  key: string;
  varies: boolean;
}

/** Events that differ only in their values. */
class Shape {
  readonly payload: unknown;
  private readonly leaves: Leaf[];
  private varying: Leaf[] = [];
  private pattern = /^(?!)/;

  constructor(
    readonly outline: string,
    values: string[],
  ) {
    // One that a repeated key has replaced keeps this holder, which is no part of the payload.
    this.leaves = values.map((json) => ({ json, holder: {}, key: "", varies: false }));
    let count = 0;
    const { leaves } = this;
    this.payload = JSON.parse(
      outline.replaceAll(GAP, () => String(count++)),
      function (key, at) {
        if (typeof at !== "number") return at;
        return JSON.parse(Object.assign(leaves[at] as Leaf, { holder: this, key }).json);
      },
    );
  }

  /** From now on the pattern takes any value where these differ from the last event's. */
  allow(values: string[]): void {
    const { leaves } = this;
    for (const [at, leaf] of leaves.entries()) leaf.varies ||= leaf.json !== values[at];
    this.varying = leaves.filter(({ varies }) => varies);
    const parts = this.outline.split(GAP).map((between, at) => {
      const { json = "", varies = false } = leaves[at] ?? {};
      return literal(between) + (varies ? SCALAR : literal(json));
    });
    this.pattern = new RegExp(`^${parts.join("")}$`);
  }

  /** Makes `payload` that of the text, if it has this shape. */
  take(text: string): boolean {
    const match = this.pattern.exec(text);
    if (!match) return false;
    const { varying } = this;
    for (let at = 0; at < varying.length; at++) {
      const leaf = varying[at] as Leaf;
      const json = match[at + 1] as string;
      if (json === leaf.json) continue;
      leaf.json = json;
      leaf.holder[leaf.key] = scalarOf(json);
    }
    return true;
  }
}

const literal = (text: string): string => text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");

function scalarOf(json: string): unknown {
  if (json[0] === '"')
    return json.length <= COPIED_CHARS + 2 && !json.includes("\\") ? json.slice(1, -1) : JSON.parse(json);
  const number = Number(json);
  return Number.isNaN(number) ? JSON.parse(json) : number;
}

/**
 * Gives what `JSON.parse` would, at a fifth of the cost, as a server's events differ in few values: one match finds
 * those. A payload is used again, so it is good only until the next call.
 */
export class EventParser {
  private readonly shapes: Shape[] = [];
  private last: Shape | undefined;
  private misses = 0;

  /** Undefined if the text is not JSON. */
  readonly parse = (text: string): unknown => {
    if (text.length > MAX_CHARS) return parseJson(text);
    const shape = this.last?.take(text) ? this.last : this.shapes.find((each) => each.take(text));
    this.last = shape;
    if (shape) return shape.payload;
    const payload = parseJson(text);
    if (typeof payload === "object" && payload && this.misses++ < MAX_MISSES) this.learn(text);
    return payload;
  };

  private learn(text: string): void {
    const values: string[] = [];
    const outline = text.replace(KEY_OR_VALUE, (key, value) => (value && values.push(value) ? GAP : key));
    const { shapes } = this;
    if (!shapes.some((each) => each.outline === outline) && shapes.length < MAX_SHAPES)
      shapes.push(new Shape(outline, values));
    shapes.find((each) => each.outline === outline)?.allow(values);
  }
}
