import { createHash } from "node:crypto";
import { z } from "zod";
import { VERSION } from "../../util/version.js";
import { HttpError } from "../reply.js";
import { type Context, type Routes, readBody } from "./route.js";

const MODEL_BYTES = 4 * 2 ** 30;
const QUANTIZATION_IN_NAME = /(?<![a-z0-9])(i?q\d(_[a-z0-9]+)*|bf16|fp?16|fp?32)$/i;
const showSchema = z.object({ model: z.string().min(1) });

export function requireModel(name: string, { models }: Context): void {
  if (!models.has(name)) throw new HttpError(404, `model '${name}' not found`);
}

function detailsOf(name: string, { options }: Context) {
  const named = QUANTIZATION_IN_NAME.exec(name)?.[0].toUpperCase().replace("FP", "F");
  return {
    parent_model: "",
    format: "gguf",
    family: "simulated",
    families: ["simulated"],
    parameter_size: "7B",
    quantization_level: options.quantization ?? named ?? "",
  };
}

function entryOf(name: string, context: Context) {
  const digest = createHash("sha256").update(name).digest("hex");
  return { name, model: name, size: MODEL_BYTES, digest, details: detailsOf(name, context) };
}

/** The routes by which Ollama tells what it is and what it has. */
export const OLLAMA_MODEL_ROUTES: Routes = {
  "GET /": (_request, reply) => reply.send("Ollama is running (simulated)", "text/plain"),
  "GET /api/version": (_request, reply) => reply.json({ version: `${VERSION}-simulated` }),
  "GET /api/tags"(_request, reply, context) {
    const modified_at = new Date(0).toISOString();
    reply.json({ models: context.models.listed.map((name) => ({ ...entryOf(name, context), modified_at })) });
  },
  "GET /api/ps"(_request, reply, context) {
    const { loaded } = context.models;
    const entry = loaded && {
      ...entryOf(loaded.name, context),
      size_vram: MODEL_BYTES,
      context_length: loaded.contextLength,
      expires_at: "9999-01-01T00:00:00Z",
    };
    reply.json({ models: entry ? [entry] : [] });
  },
  "POST /api/show"(request, reply, context) {
    const { model } = readBody(request, showSchema);
    requireModel(model, context);
    const { context_length, reasoning_tokens } = context.options;
    reply.json({
      template: "{{ .Prompt }}",
      parameters: "",
      details: detailsOf(model, context),
      model_info: { "general.architecture": "simulated", "simulated.context_length": context_length },
      capabilities: reasoning_tokens > 0 ? ["completion", "thinking"] : ["completion"],
    });
  },
};
