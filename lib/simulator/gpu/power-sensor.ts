/** One power field of a card. A reading is the mean over a window, taken once a period, and held. */
export interface PowerField {
  refreshS: number;
  windowS: number;
}

export interface SensorModel {
  name: string;
  fast: PowerField;
  /** Whether `power.draw` is a mean over a second, as on every driver but 530. */
  isAveraged: boolean;
  /** From a window's end to the reading's being there. */
  delayS: number;
  /** What the sensor reads, as a share of what a meter outside the card does. */
  gain: number;
}

const field = (windowS: number): PowerField => ({ refreshS: 0.1, windowS });

/** Fitted to the step traces of arXiv 2312.02741; the H100 only follows its text. */
export const SENSOR_MODELS = {
  rtx3090: { name: "Simulated RTX 3090", fast: field(0.1), isAveraged: true, delayS: 0.01, gain: 0.95 },
  rtx4090: { name: "Simulated RTX 4090", fast: field(0.1), isAveraged: true, delayS: 0.03, gain: 0.99 },
  a100: { name: "Simulated A100", fast: field(0.025), isAveraged: false, delayS: 0.01, gain: 0.95 },
  h100: { name: "Simulated H100", fast: field(0.025), isAveraged: true, delayS: 0.01, gain: 1 },
} satisfies Record<string, SensorModel>;

export type SensorName = keyof typeof SENSOR_MODELS;

export const AVERAGE_FIELD = field(1);
/** The most that a reading is off by chance, as a share. */
const NOISE = 0.002;

/** What `power.draw` is under a driver. */
export const plainField = ({ fast, isAveraged }: SensorModel, driver: string): PowerField =>
  isAveraged && !driver.startsWith("530.") ? AVERAGE_FIELD : fast;

/** The reading at `time`. `meanOver` gives the draw between two times. */
export function sensedAt(
  time: number,
  { delayS }: SensorModel,
  { refreshS, windowS }: PowerField,
  meanOver: (from: number, to: number) => number,
): number {
  const tick = Math.floor((time - delayS) / refreshS);
  // It follows from the tick alone, so that two queries of one reading agree.
  const chance = (Math.sin(tick) * 1e4) % 1;
  return meanOver(tick * refreshS - windowS, tick * refreshS) * (1 + NOISE * chance);
}
