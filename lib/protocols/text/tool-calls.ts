import { type Schema, Validator } from "@cfworker/json-schema";
import { countOf, memo } from "../../util/collections.js";
import { unlessThrown } from "../../util/errors.js";
import { canonicalJson, isRecord, parseJson } from "../../util/text.js";
import { callText, type ToolCall } from "../../workload/prompt.js";
import type { Tool } from "../../workload/request.js";
import type { CallPiece } from "../protocol.js";

interface Call extends Omit<ToolCall, "id"> {
  index: unknown;
  id: string | undefined;
  /** How many pieces its arguments came in, and when the last one did. */
  pieces: number;
  tLast: number;
}

/** It interprets a schema, so no compiling holds up the streams that are open. */
const validatorOf = memo((schema: Schema) => new Validator(schema, "2020-12"));

/** A call without arguments may have none at all. */
const argumentsOf = (call: Call): unknown => parseJson(call.arguments.trim() || "{}");

/** Puts a reply's tool calls together from their pieces. */
export class ToolCalls {
  readonly calls: Call[] = [];

  add(pieces: CallPiece[], t: number): void {
    for (const { index, id, name, arguments: json = "" } of pieces) {
      const isIndexed = index !== undefined && index !== null;
      let call = isIndexed ? this.calls.findLast((each) => each.index === index) : this.calls.at(-1);
      if (!call || (id && call.id ? id !== call.id : !isIndexed && name)) {
        call = { index, id, name: "", arguments: "", pieces: 0, tLast: t };
        this.calls.push(call);
      }
      call.name ||= name ?? "";
      if (!json) continue;
      call.arguments += json;
      call.pieces++;
      call.tLast = t;
    }
  }

  /**
   * The first call's arguments came in one piece, and so after the model had written them.
   * Times cannot tell this, as a late read gives several pieces the same one.
   */
  get isHeld(): boolean {
    const [first] = this.calls;
    return !!first && first.pieces <= 1;
  }

  /** When the first call was whole; null if it never was. */
  get tWhole(): number | null {
    const [first] = this.calls;
    return first && (this.isHeld || argumentsOf(first) !== undefined) ? first.tLast : null;
  }

  /** Servers differ in how they space and order the same arguments, and each gives its own ids. */
  get text(): string {
    return this.calls
      .map(
        (call) =>
          `\n${callText({ ...call, arguments: argumentsOf(call) ? canonicalJson(argumentsOf(call)) : call.arguments })}`,
      )
      .join("");
  }

  /** How many name one of the tools and fit its schema. Null if a schema cannot be applied, as with a `$ref` to nowhere. */
  validAmong(tools: Tool[]): number | null {
    const isValid = (call: Call): boolean => {
      const [tool, given] = [tools.find(({ name }) => name === call.name), argumentsOf(call)];
      return (
        !!tool && isRecord(given) && (!tool.parameters || validatorOf(tool.parameters).validate(given).valid)
      );
    };
    return unlessThrown(() => countOf(this.calls, isValid)) ?? null;
  }
}
