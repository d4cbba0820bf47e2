import { SpeechMeter } from "../../lib/protocols/speech/speech-meter.js";
import { wavHeader } from "../../lib/util/wav-header.js";
import { sse } from "./mock-server.js";
import { waves } from "./results.js";

export const MONO = { sampleRate: 8000, channels: 1, bits: 16, isFloat: false };

/** A 200 Hz tone at a quarter of full scale, as numbers from -1 to 1. */
export const tone = (seconds, rate = MONO.sampleRate) =>
  Array.from({ length: Math.round(seconds * rate) }, (_, at) => 0.25 * Math.cos((400 * Math.PI * at) / rate));

export const pcm = (samples) =>
  Buffer.from(Int16Array.from(samples, (value) => Math.min(32767, Math.round(value * 32768))).buffer);

export const wav = (bytes, format = MONO) => Buffer.concat([wavHeader(format, bytes.length), bytes]);
export const STREAM_HEADER = wavHeader(MONO);

export const audioEvent = (bytes, more = {}) =>
  sse({ type: "speech.audio.delta", audio: bytes.toString("base64"), ...more });
export const AUDIO_DONE = sse({ type: "speech.audio.done" });

/** Measures `[seconds, bytes]` reads of a 200 reply to a request that was sent at 0. */
export async function measureSpeech(reads, { headers = {}, failure = null, ...settings } = {}) {
  const defaults = {
    stream: true,
    response_format: "wav",
    sample_rate: null,
    channels: null,
    save_audio: null,
  };
  const meter = new SpeechMeter({ ...defaults, ...settings }, 10);
  meter.head(200, new Map(Object.entries(headers)));
  for (const [t, bytes] of reads) {
    // The wire reuses its buffer.
    const borrowed = Buffer.from(bytes);
    meter.body(borrowed, t);
    borrowed.fill(0x55);
  }
  const measured = meter.result({ tSend: 0, tEnd: reads.at(-1)?.[0] ?? 0, failure });
  return { ...measured, ...(await meter.afterwards()) };
}

/** Changes to the made-up results' text streams that make them speech. */
export const spoken = ({
  at = 1000,
  ttft = 100,
  seconds = 10,
  rtf = 0.2,
  underruns = 0,
  ...fields
} = {}) => ({
  ...Object.fromEntries(TEXT_ONLY.map((name) => [name, null])),
  at,
  ttft,
  backend: "speech",
  text_length: "medium",
  prompt_sha256: "f".repeat(64),
  t_last_token: at + rtf * seconds,
  t_end: at + rtf * seconds,
  total_s: rtf * seconds,
  input_chars: 150,
  audio_seconds: seconds,
  rtf,
  underruns,
  stall_ms: 50 * underruns,
  min_prebuffer_ms: 50 * underruns,
  audio_verdict: "pass",
  ...fields,
});

const TEXT_ONLY =
  `prompt_tokens completion_tokens finish_reason text_sha256 text_chars reasoning_chunks reasoning_chars
  decode_tok_s ttfa_ms token_source prompt_length max_tokens prefix_cache server_load_ms server_prefill_ms`.split(
    /\s+/,
  );

/** Waves of speech streams. `each(index, repeat)` gives the fields of one. */
export const speechWaves = ({ at = 1000, repeats = 3, concurrency = 4, ...fields } = {}, each = () => ({})) =>
  waves({
    repeats,
    concurrency,
    each: (index, repeat) => spoken({ at: at + 100 * repeat, ...fields, ...each(index, repeat) }),
  });
