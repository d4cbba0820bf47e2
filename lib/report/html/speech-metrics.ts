import type { Metric } from "./metrics.js";

const FIGURES: Metric[] = [
  {
    name: "audio_s_per_s",
    headline: "audio_s_per_s",
    label: "audio throughput",
    unit: "audio s/s",
    better: "higher",
    value: (cell) => cell.audio_s_per_s,
    against: ["load", "cap"],
  },
  {
    name: "first_audio_ms",
    distribution: "ttft_ms",
    headline: "ttft_ms",
    label: "time to first audio",
    unit: "ms",
    better: "lower",
    value: (cell) => cell.ttft_ms?.p50 ?? null,
    against: ["load"],
  },
  {
    name: "rtf",
    distribution: "rtf",
    headline: "rtf",
    label: "real-time factor",
    unit: "s/audio s",
    better: "lower",
    value: (cell) => cell.rtf?.p50 ?? null,
    against: ["load"],
  },
  {
    name: "stalled_pct",
    label: "share of streams that stalled",
    unit: "%",
    better: "lower",
    value: ({ stalled_share: share }) => (share === null ? null : 100 * share),
    against: ["load"],
    isOftenZero: true,
  },
  {
    name: "j_per_audio_s",
    headline: "j_per_audio_s",
    label: "GPU energy",
    unit: "J/audio s",
    better: "lower",
    value: (cell) => cell.power?.j_per_audio_s ?? null,
    against: ["cap"],
  },
];

export const SPEECH_METRICS = FIGURES.map((metric): Metric => ({ ...metric, speech: true }));
