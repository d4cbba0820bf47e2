import { z } from "zod";
import type { Request } from "../connection.js";
import type { Engine } from "../engine.js";
import type { Models } from "../models.js";
import type { SimOptions } from "../options.js";
import { HttpError, type Reply } from "../reply.js";

export interface Context {
  options: SimOptions;
  engine: Engine;
  models: Models;
}

/** Answers a request, now or later, or throws an `HttpError`. */
export type Route = (request: Request, reply: Reply, context: Context) => void;

/** Keyed by method and path, as in `GET /health`. */
export type Routes = Record<string, Route>;

export function readBody<Schema extends z.ZodType>({ body }: Request, schema: Schema): z.output<Schema> {
  let json: unknown;
  try {
    json = JSON.parse(body.toString());
  } catch {
    throw new HttpError(400, "the request body is not valid JSON");
  }
  const result = schema.safeParse(json);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw new HttpError(400, `${issue?.path.join(".") || "body"}: ${issue?.message}`);
}

export const messagesSchema = z.array(
  z.object({
    role: z.string(),
    content: z.union([z.string(), z.array(z.object({ text: z.string().optional() }))]).nullish(),
  }),
);

export function contentsOf(messages: z.output<typeof messagesSchema>): string[] {
  return messages.map(({ content }) =>
    Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : (content ?? ""),
  );
}
