import { BACKENDS } from "../backends/index.js";
import { armsSchema } from "../schema/arms-schema.js";
import { recordSchemas } from "../schema/json-schemas.js";

/** The text of each file in schemas/, by its name. */
export function schemaFiles(): Record<string, string> {
  const schemas = { ...recordSchemas(), arms: armsSchema(Object.keys(BACKENDS)) };
  return Object.fromEntries(
    Object.entries(schemas).map(([name, schema]) => [
      `${name}.schema.json`,
      `${JSON.stringify(schema, null, 2)}\n`,
    ]),
  );
}
