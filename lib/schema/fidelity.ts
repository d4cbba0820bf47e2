import { z } from "zod";
import { flag, integer, launchFields, text } from "./fields.js";
import { mappingIn, whole, words } from "./values.js";

export const DEFAULT_POSITIONS = 640;
const positions = whole(20, 20_000);
const written = z.strictObject({
  reference: words.schema,
  prompts_file: words.schema.nullish(),
  positions: positions.schema.nullish(),
});

/** The `fidelity` setting, as it is written. */
export const fidelityValue = {
  schema: z.union([words.schema, written]),
  expects: `the reference arm's name, or {reference, prompts_file, positions: ${positions.expects}}`,
  coerce(value: unknown): unknown {
    const entries = mappingIn(value)?.map(([key, each]) => [
      key,
      (key === "positions" ? positions : words).coerce(each),
    ]);
    return entries ? Object.fromEntries(entries) : words.coerce(value);
  },
};

/** A line of `fidelity.jsonl`: what one model would say next, at one place in the reference's text. */
export const fidelityLineSchema = z.object({
  ...launchFields,
  pass_id: text("Its pass in run.json, which names all the arms that it stands for"),
  arm: text("The arm that was asked"),
  again: flag("The reference's second answer, for its noise floor"),
  prompt_index: integer("Counts the prompts from 0"),
  position: integer("Counts a prompt's positions from 0"),
  prompt: text("On the reference's first answers, under save_text; otherwise null").nullable(),
  continuation: text("On the reference's first answers: its text from the prompt to here").nullable(),
  prompt_tokens: integer("The server's count of the prompt and that text").nullable(),
  text: text("The reply's text"),
  tokens: z.array(z.string().nullable()).meta({
    description:
      "The likeliest next tokens, in order; null for one that cannot be matched, such as part of a character",
  }),
  logprobs: z.array(z.number()).meta({ description: "Their natural logarithms of probability" }),
});
export type FidelityLine = z.infer<typeof fidelityLineSchema>;

const passSchema = z.object({
  pass_id: z.string(),
  arm: z.string().describe("The arm that was asked"),
  arms: z.array(z.string()).describe("All that have its server and model, under whatever cap"),
  lines: z.int(),
  failure: z.string().nullable().describe("Why it has no lines"),
});

/** `fidelity` in `run.json`. */
export const fidelityRecordSchema = z.object({
  reference: z.string(),
  positions: z.int(),
  prompts_sha256: z.string(),
  arms: z.array(z.string()).describe("Those that are to be scored"),
  passes: z.array(passSchema),
});
export type Pass = z.infer<typeof passSchema>;
export type FidelityRecord = z.infer<typeof fidelityRecordSchema>;
