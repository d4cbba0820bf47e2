import { z } from "zod";

// Every field carries its kind, from which the writer learns where a decimal point is due.
export const float = (description: string) => z.number().meta({ description, kind: "float" });
export const integer = (description: string) => z.int().meta({ description });
export const text = (description: string) => z.string().meta({ description });
export const flag = (description: string) => z.boolean().meta({ description });

/** The names of a line's float fields. */
export function floatFields(shape: z.ZodRawShape): Set<string> {
  const isFloat = (field: z.core.$ZodType): boolean =>
    field instanceof z.ZodNullable || field instanceof z.ZodOptional
      ? isFloat(field.unwrap())
      : z.globalRegistry.get(field)?.kind === "float";
  return new Set(Object.entries(shape).flatMap(([name, field]) => (isFloat(field) ? [name] : [])));
}

export const launchFields = {
  schema: z.literal(1).meta({ description: "The format's version" }),
  run_id: text("The run; the same in every launch and shard"),
  launch_id: text("One process working on the run. Clocks compare only within a launch"),
};

/** One JSONL line, in which the named fields always have a decimal point. */
export function formatLine(line: object, floats: Set<string>): string {
  let text = "";
  for (const [name, value] of Object.entries(line)) {
    const json = JSON.stringify(value) ?? "null";
    const isFloat = typeof value === "number" && floats.has(name);
    text += `,"${name}":${isFloat && json !== "null" && !json.includes(".") ? json.replace(/e|$/, ".0$&") : json}`;
  }
  return `{${text.slice(1)}}\n`;
}
