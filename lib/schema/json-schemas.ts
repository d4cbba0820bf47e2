import { z } from "zod";
import { FILES } from "./files.js";
import { roundLineSchema } from "./round-line.js";
import { runFileSchema } from "./run-file.js";
import { coreFields, streamLineSchema } from "./stream-line.js";
import { telemetryLineSchema } from "./telemetry-line.js";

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

/** The schemas of a run's files, by name. */
export function recordSchemas(): Record<string, JsonSchema> {
  const scalar = { anyOf: ["string", "number", "boolean", "null"].map((type) => ({ type })) };
  return {
    stream: {
      ...titled(`A line of ${FILES.streams}, ${FILES.warmup} or ${FILES.abandoned}`, streamLineSchema),
      required: Object.keys(coreFields),
      patternProperties: {
        "^var_": { description: "One of the arms file's vars", ...scalar },
        "^header_": { description: "A header of the reply", ...scalar },
      },
    },
    round: titled(`A line of ${FILES.rounds}`, roundLineSchema),
    telemetry: titled(`A line of ${FILES.telemetry}`, telemetryLineSchema),
    run: titled(FILES.run, runFileSchema),
  };
}
