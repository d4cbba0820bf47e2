import { recordOf } from "../util/collections.js";
import { record, text } from "../util/loose.js";
import type { JsonObject } from "../util/parse-json.js";
import { plainKey } from "../util/spelling.js";
import { clip, isRecord, parseJson } from "../util/text.js";
import { isEmpty, unsent } from "./message-record.js";
import type { Extras, Tool } from "./request.js";

// What a file gives a request besides its messages, turned into the words of OpenAI's chat API.

/** BFCL's names for the types of Python, Java and JavaScript. */
const TYPES: Record<string, string> = {
  ...recordOf(["dict", "hashmap", "hashtable"], () => "object"),
  ...recordOf(["tuple", "list", "arraylist", "queue", "stack"], () => "array"),
  ...recordOf(["float", "double"], () => "number"),
  ...recordOf(["int", "long"], () => "integer"),
  ...recordOf(["str", "char"], () => "string"),
  bool: "boolean",
};
const [SCHEMA_KEYS, SCHEMA_MAPS] = [
  ["items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"],
  ["properties", "$defs", "definitions"],
];

const mapValues = (fields: JsonObject, change: (value: unknown, key: string) => unknown): JsonObject =>
  Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, change(value, key)]));

function jsonSchemaOf(schema: unknown): unknown {
  if (!isRecord(schema)) return Array.isArray(schema) ? schema.map(jsonSchemaOf) : schema;
  const own = mapValues(schema, (value, key) => {
    if (SCHEMA_MAPS.includes(key) && isRecord(value)) return mapValues(value, jsonSchemaOf);
    if (key === "type" && typeof value === "string") return TYPES[value.toLowerCase()] ?? value.toLowerCase();
    return SCHEMA_KEYS.includes(key) ? jsonSchemaOf(value) : value;
  });
  if (own.type === "any" || own.type === "") delete own.type;
  return own;
}

function toolOf(value: unknown): Tool {
  const { type = "function", function: inner = value } = record(value);
  const { name, description, input_schema, parameters = input_schema, strict } = record(inner);
  if (type !== "function" && type !== "custom")
    throw unsent(`a tool of the type ${JSON.stringify(clip(String(type), 40))}, not a function`);
  if (!text(name)) throw new Error('a tool needs a "name". Mend or remove this record.');
  return {
    name: name as string,
    description: text(description),
    parameters: isRecord(parameters) ? (jsonSchemaOf(parameters) as JsonObject) : undefined,
    ...(typeof strict === "boolean" && { strict }),
  };
}

/** A table's cell holds them as text. */
export function toolsOf(value: unknown): Tool[] | undefined {
  if (isEmpty(value)) return undefined;
  return [typeof value === "string" ? parseJson(value) : value].flat().map(toolOf);
}

/** The arm says these, or the prompt is made from them. */
const NOT_FIELDS = [
  ...["model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens"],
  ...["messages", "prompt", "input", "system", "instructions", "tools", "functions"],
];
/** They shape the reply, so any record's are sent. */
const SHAPING = ["response_format", "tool_choice", "parallel_tool_calls", "output_config"];

/** Data sets use these two words for other things. */
const shapingIn = ({ text: shape, format, model }: JsonObject): string[] => [
  ...SHAPING,
  ...(isRecord(shape) ? ["text"] : []),
  ...(model && (format === "json" || isRecord(format)) ? ["format"] : []),
];

function formatOf(format: unknown): JsonObject {
  const { type, json_schema, ...rest } = record(format);
  if (type === undefined || type === "text") return {};
  return {
    response_format:
      type === "json_schema" ? { type, json_schema: json_schema ?? { name: "reply", ...rest } } : format,
  };
}

function choiceOf(choice: unknown): JsonObject {
  const { type, name, disable_parallel_tool_use: isSerial } = record(choice);
  const plain = type === "any" ? "required" : type === "auto" || type === "none" ? type : choice;
  return {
    tool_choice: name ? { type: "function", function: { name } } : plain,
    ...(!!isSerial && { parallel_tool_calls: false }),
  };
}

/** By their names in the other APIs. */
const IN_CHAT: Record<string, (value: unknown) => JsonObject> = {
  response_format: formatOf,
  format: (schema) => formatOf(isRecord(schema) ? { type: "json_schema", schema } : { type: "json_object" }),
  text: (value) => formatOf(record(value).format),
  output_config: (value) => ({ ...formatOf(record(value).format), reasoning_effort: record(value).effort }),
  reasoning: (value) => ({ reasoning_effort: record(value).effort }),
  stop_sequences: (stop) => ({ stop }),
  tool_choice: choiceOf,
  function_call: choiceOf,
};

export function extrasOf(own: JsonObject, body: JsonObject | undefined, used: Set<string>): Extras {
  // Under "function", some files have code as text, and others their tools.
  const toolsKey = ["tools", "functions", "function"].find(
    (key) => !isEmpty(own[key]) && (key !== "function" || typeof own[key] === "object"),
  );
  const names = (body ? Object.keys(body) : shapingIn(own)).filter((name) => !NOT_FIELDS.includes(name));
  for (const name of [toolsKey ?? "tools", ...names, ...(body ? ["model", "stream"] : [])])
    used.add(plainKey(name));
  const entries = names
    .map((name) => [name, (body ?? own)[name]] as const)
    .filter(([, value]) => value != null && value !== "")
    .flatMap(([name, value]) =>
      Object.entries(Object.hasOwn(IN_CHAT, name) ? (IN_CHAT[name]?.(value) ?? {}) : { [name]: value }),
    )
    .filter(([, value]) => value != null)
    .sort(([a], [b]) => (a < b ? -1 : 1));
  const [tools, fields] = [toolsOf(own[toolsKey ?? "tools"]), Object.fromEntries(entries)];
  if (Number(fields.n) > 1)
    throw new Error('"n" asks for several replies, which one line cannot time. Remove it.');
  return { ...(tools && { tools }), ...(entries.length > 0 && { fields }) };
}
