import { FAST_FIELD, sensorOf } from "../../lib/schema/sensors.js";
import { plainField, SENSOR_MODELS, sensedAt } from "../../lib/simulator/gpu/power-sensor.js";
import { roundLines, writeRun } from "./results.js";

export const RTX_3090 = { name: "NVIDIA GeForce RTX 3090", driver_version: "595.71.05" };

/** The mean between two times of a draw that is `idle` outside these stretches, each [from, to, watts]. */
export const meanOf =
  (stretches, idle = 110) =>
  (from, to) =>
    stretches.reduce(
      (sum, [start, end, watts]) =>
        sum + ((watts - idle) * Math.max(0, Math.min(to, end) - Math.max(from, start))) / (to - from),
      idle,
    );

/** What the simulated sensor of a card shows of such a draw, by time. */
export function sensing(stretches, field = FAST_FIELD, model = SENSOR_MODELS.rtx3090) {
  const own = field === FAST_FIELD ? model.fast : plainField(model, "525.60");
  return (t) => sensedAt(t, model, own, meanOf(stretches));
}

/** A run's folder whose sampler read `readAt` `hz` times a second, around each round, with stamps a few milliseconds off. */
export function writeSensedRun(
  streams,
  readAt,
  { random = () => 0.5, field = FAST_FIELD, hz = 10, card = RTX_3090, round, sample, run } = {},
) {
  const sensor = sensorOf(card, field);
  const rounds = roundLines(streams, () => ({ gpu_uuids: "GPU-0", rest_s: 3, ...round }));
  const telemetry = rounds.flatMap(({ t_start, t_end, launch_id }) => {
    const first = t_start - 3 + random() / hz;
    return Array.from({ length: Math.round(hz * (t_end - t_start + 6)) }, (_, at) => {
      const t = first + at / hz;
      const common = {
        schema: 1,
        launch_id,
        kind: "gpu",
        gpu_uuid: "GPU-0",
        idle: false,
        interval_ms: 1000 / hz,
      };
      const read = { t: t + 0.01 * (random() - 0.5), power_w: readAt(t), power_field: field };
      return { ...common, ...read, ...sensor, ...sample?.(t) };
    });
  });
  return writeRun({ streams, rounds, telemetry, run });
}
