import { canonicalJson } from "../util/text.js";
import { isManaged, type Settings } from "./cell.js";

/** Cells with one key share one server, and one start of it. */
export function serverKey(settings: Settings): string {
  const { url, server, sim, gpu } = settings;
  return canonicalJson(
    isManaged(settings) ? [url, server?.command, server?.env, server?.stop, sim, gpu] : [url],
  );
}

/** Cells with one key are warmed up by the same requests. */
export const warmUpKey = (settings: Settings): string =>
  canonicalJson({ ...settings, arm: null, power_cap_w: null, clock_mhz: null, repeats: null });

/** Cells with one key use the same loaded model; a change of it is a load. */
export const modelKey = ({ model, context_length }: Settings): string =>
  canonicalJson([model, context_length]);

/** Cells with one key take prompts of the same size in characters. */
export function sizingKey(settings: Settings): string {
  const { backend, url, server, model, endpoint, thinking, extra_body, system_prompt, ...rest } = settings;
  const prompt = [system_prompt, rest.prefix_cache, rest.prompt_length, rest.shared_prefix_length];
  return canonicalJson([backend, url, server?.command, model, endpoint, thinking, extra_body, prompt]);
}

/** Cells with one key send the same request, under whatever load, cap or name. */
export function requestKey(settings: Settings): string {
  const load = { concurrency: null, rate: null, load: null, duration_s: null, warm_state: null };
  return warmUpKey({ ...settings, ...load } as unknown as Settings);
}
