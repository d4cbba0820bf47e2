import { z } from "zod";
import { fidelityLineSchema } from "../lib/schema/fidelity.js";
import { FILES } from "../lib/schema/files.js";
import { anyStreamLineSchema } from "../lib/schema/imported-line.js";
import { recordingLineSchema } from "../lib/schema/recording-line.js";
import { roundLineSchema } from "../lib/schema/round-line.js";
import { runFileSchema } from "../lib/schema/run-file.js";
import { defaultText, type Group } from "../lib/schema/setting.js";
import {
  helpOf,
  meaningOf,
  SETTING_NAMES,
  SETTINGS,
  type SettingName,
  settingsWhere,
} from "../lib/schema/settings.js";
import { chunkLineSchema, textLineSchema } from "../lib/schema/stream-details.js";
import { coreFields } from "../lib/schema/stream-line.js";
import { telemetryLineSchema } from "../lib/schema/telemetry-line.js";
import { names, watts, words } from "../lib/schema/values.js";
import { BACKENDS } from "../lib/server/kinds/index.js";

export type JsonSchema = Record<string, unknown>;

/** The draft that editors know best. */
export const DRAFT = "http://json-schema.org/draft-07/schema#";

/** What `schema` accepts. Fields that it does not name are allowed unless it is strict, as later versions add some. */
export function jsonSchemaOf(schema: z.ZodType): JsonSchema {
  const { $schema: _, ...rest } = z.toJSONSchema(schema, {
    target: "draft-7",
    io: "input",
    override({ jsonSchema }) {
      // An editor shows the description of a field, not that of the type beside its null.
      const inner = jsonSchema.anyOf?.[0];
      if (inner?.description) {
        jsonSchema.description ??= inner.description;
        delete inner.description;
      }
      // A note for our own writer, and bounds that only say "an integer".
      delete jsonSchema.kind;
      if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum;
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
    },
  });
  return rest;
}

const titled = (title: string, schema: z.ZodType): JsonSchema => ({
  $schema: DRAFT,
  title,
  ...jsonSchemaOf(schema),
});

/** The schemas of a run's files and of a recording, by name. */
export function recordSchemas(): Record<string, JsonSchema> {
  const scalar = { anyOf: ["string", "number", "boolean", "null"].map((type) => ({ type })) };
  return {
    stream: {
      ...titled(`A line of ${FILES.streams}, ${FILES.warmup} or ${FILES.abandoned}`, anyStreamLineSchema),
      required: Object.keys(coreFields),
      patternProperties: {
        "^var_": { description: "One of the arms file's vars", ...scalar },
        "^header_": { description: "A header of the reply", ...scalar },
      },
    },
    round: titled(`A line of ${FILES.rounds}`, roundLineSchema),
    chunk: titled(`A line of ${FILES.chunks}`, chunkLineSchema),
    text: titled(`A line of ${FILES.texts}`, textLineSchema),
    fidelity: titled(`A line of ${FILES.fidelity}`, fidelityLineSchema),
    telemetry: titled(`A line of ${FILES.telemetry}`, telemetryLineSchema),
    recording: titled("A line that streambench record writes", recordingLineSchema),
    run: titled(FILES.run, runFileSchema),
  };
}

const NULL = { type: "null" };
const pointerTo = (name: string) => ({ $ref: `#/definitions/${name}` });

/** The schema of an arms file, for editors. It knows each setting alone; the rules between them are the plan's. */
export function armsSchema(backends: string[]): JsonSchema {
  const level = (settings: SettingName[]) => ({
    type: "object",
    properties: {
      $schema: { type: "string", description: "Where an editor finds this schema" },
      ...Object.fromEntries(settings.map((name) => [name, pointerTo(name)])),
      arms: {
        description: "Arms, or further levels. The settings beside this list are their defaults",
        type: "array",
        minItems: 1,
        items: pointerTo("level"),
      },
    },
    additionalProperties: false,
  });
  return {
    $schema: DRAFT,
    title: "A streambench arms file",
    ...level(SETTING_NAMES),
    definitions: {
      level: level(settingsWhere(({ runWide }) => !runWide)),
      ...Object.fromEntries(SETTING_NAMES.map((name) => [name, settingSchema(name, backends)])),
    },
  };
}

function settingSchema(name: SettingName, backends: string[]): JsonSchema {
  const { schema, sweeps } = SETTINGS[name];
  const help = helpOf(name, backends);
  const one = [
    ...(name === "backend" ? [{ enum: backends }] : [jsonSchemaOf(schema), ...shorthandsOf(name)]),
    NULL,
  ];
  if (!sweeps) return { description: help, anyOf: one };
  const list = { type: "array", minItems: 1, uniqueItems: true, items: { anyOf: one } };
  return { description: `${help}. A list sweeps it`, anyOf: [...one, list] };
}

/** The usual other ways to write a value, which an editor should not underline. */
function shorthandsOf(name: SettingName): JsonSchema[] {
  const { schema } = SETTINGS[name];
  const item = { anyOf: [{ type: "string" }, { type: "integer" }] };
  if (schema === names.schema) return [item, { type: "array", minItems: 1, items: item }];
  if (schema === words.schema) return [{ type: "number" }];
  if (schema === watts.schema) return [{ type: "string", pattern: "^\\d+(\\.\\d+)? ?[Ww]$" }];
  return name === "server" ? [{ type: "string" }] : [];
}

const BACKEND_NAMES = Object.keys(BACKENDS);

/** The text of each file in schemas/, by its name. */
export function schemaFiles(): Record<string, string> {
  const schemas = Object.entries({ ...recordSchemas(), arms: armsSchema(BACKEND_NAMES) });
  return Object.fromEntries(
    schemas.map(([name, schema]) => [`${name}.schema.json`, `${JSON.stringify(schema, null, 2)}\n`]),
  );
}

const labelOf = (name: SettingName): string => `\`${name}\`${SETTINGS[name].sweeps ? " ↻" : ""}`;

const settingRows = (of: Group): string[][] =>
  settingsWhere(({ group }) => group === of).map((name) => [
    labelOf(name),
    defaultText(SETTINGS[name]) ?? "",
    meaningOf(name, BACKEND_NAMES),
  ]);

const coreRows = (): string[][] =>
  Object.entries(jsonSchemaOf(z.object(coreFields)).properties as Record<string, JsonSchema>).map(
    ([name, { description }]) => [`\`${name}\``, String(description)],
  );

/** The generated tables of docs/reference.md, by their headings. */
const TABLES: Record<string, string[][]> = {
  "Arm settings": settingRows("arm"),
  "Workload settings": settingRows("workload"),
  "Run settings": settingRows("run"),
  "Stream fields": coreRows(),
};

/** The text of docs/reference.md, with the rows of its generated tables made anew. */
export function withTables(page: string): string {
  return Object.entries(TABLES).reduce((text, [heading, rows]) => {
    // The heading, any prose, and the table's two head lines stay.
    const table = new RegExp(`(^## ${heading}\\n(?:(?![|#]).*\\n)*\\|.*\\n\\|.*\\n)(?:\\|.*\\n)*`, "m");
    if (!table.test(text)) throw new Error(`docs/reference.md has no table under "${heading}".`);
    const lines = rows.map((cells) => `|${cells.map((cell) => cell.replaceAll("|", "\\|")).join("|")}|\n`);
    return text.replace(table, (_table, head) => head + lines.join(""));
  }, page);
}
