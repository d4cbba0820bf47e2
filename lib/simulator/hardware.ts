import type { Hardware } from "./engine.js";
import { DEFAULT_DECODE_TOK_S, type SimOptions } from "./options.js";

export async function openHardware(options: SimOptions, _gpuDir: string | undefined): Promise<Hardware> {
  const speed = options.decode_tok_s ?? DEFAULT_DECODE_TOK_S;
  return { decodeSpeed: () => speed, relativeSpeed: () => 1, setBusy() {}, close() {} };
}
