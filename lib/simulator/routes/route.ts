import type { z } from "zod";
import { parseJson } from "../../util/text.js";
import type { HttpRequest } from "../connection.js";
import type { Engine } from "../engine.js";
import type { Job } from "../job.js";
import type { Models } from "../models.js";
import type { SimOptions } from "../options.js";
import { HttpError, type Reply } from "../reply.js";

/** A request, with all that answering it takes. */
export interface RouteCall extends HttpRequest {
  reply: Reply;
  options: SimOptions;
  engine: Engine;
  models: Models;
}

/** Keyed by method and path, as in `GET /health`. A route answers, now or later, or throws an `HttpError`. */
export type Routes = Record<string, (call: RouteCall) => void>;

export const submit = ({ path, received, reply, engine }: RouteCall, job: Omit<Job, "path" | "received">) =>
  engine.submit({ path, received, ...job }, reply);

export function readBody<Schema extends z.ZodType>({ body }: RouteCall, schema: Schema): z.output<Schema> {
  const json = parseJson(body.toString());
  if (json === undefined) throw new HttpError(400, "the request body is not valid JSON");
  const result = schema.safeParse(json);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw new HttpError(400, `${issue?.path.join(".") || "body"}: ${issue?.message}`);
}

/** Not the package's: a run cannot resume on another version of its server, so this changes only with the timings. */
export const SERVER_VERSION = "0.1.0-simulated";
