import type { SummarizedCell } from "../../figures/cell-summary.js";
import type { MeasuredRound } from "../../read/run.js";
import { MAX_WORKERS } from "../../schema/settings.js";
import { bestBy, maxOf, sumOf } from "../../util/collections.js";
import { medianOf, quantileOf, UNKNOWN } from "../../util/distribution.js";
import { plural } from "../../util/text.js";
import { figure, listed, numeral, percent } from "../../util/words.js";
import { affected, type Findings, MATERIAL_SHARE, type Observation, waitName } from "./finding.js";

// Any machine shows this much scheduling noise now and then.
const NOISE_MS = 10;
/** Under this, the event loop's lag is the grain of its own timer. */
const LAG_GRAIN_MS = 3;
/** With this share of streams or chunks in doubt, so is their p99. */
const DOUBTFUL_SHARE = 0.02;
/** One delay of this length, and of a whole TTFT, is enough to spoil the tails. */
const LONG_LAG_MS = 200;
const LOOPBACK_MS = 2;
/** How long a server may wait for a core on a crowded machine. */
const CROWDED_WAIT_MS = 100;
/** A process that is to time its streams well needs about as much time again in reserve. */
const EASY_CPU_PCT = 50;

/** More workers help where a process was busy with its own work, and not where others had its core. */
function moreRoom({ rounds }: SummarizedCell, overload = 0): string {
  const workers = maxOf(rounds, ({ line, seconds }) => {
    const times = Math.max(overload, seconds >= 1 ? (line?.client_cpu_pct ?? 0) / EASY_CPU_PCT : 0);
    return times > 1 ? Math.ceil(times * (line?.workers ?? 1)) : 0;
  });
  const remedy =
    workers > 0 && workers <= MAX_WORKERS
      ? `Set workers to at least ${workers}, with a core for each`
      : "Give the client a core of its own";
  return `${remedy}, or lower the load; streambench calibrate shows how much one process can time here.`;
}

/** A sign of a busy client. A `weight` over 1 could have moved a figure. */
const sign = (value: number | null, most: number, seen: (text: string) => string) => ({
  weight: (value ?? 0) / most,
  seen: () => seen(figure(value ?? 0)),
});
type Signs = (
  round: MeasuredRound,
  waitMs: number,
  cell: SummarizedCell,
) => (ReturnType<typeof sign> & { suffices?: true; isShared?: true })[];

const limitFor = (waitMs: number): number => Math.max(NOISE_MS, MATERIAL_SHARE * waitMs);

const sendSigns: Signs = ({ line, seconds, spans }, waitMs) => {
  const spreadLimit = Math.max(NOISE_MS, Math.min(waitMs, (MATERIAL_SHARE * 1000 * seconds) / spans.length));
  return [
    sign(
      line?.send_late_p99_ms ?? null,
      limitFor(waitMs),
      (ms) => `it sent ${ms} ms behind the schedule (p99)`,
    ),
    sign(
      line?.lane_idle_pct ?? null,
      100 * MATERIAL_SHARE,
      (pct) => `it left the closed loop idle for ${pct}% of the time`,
    ),
    {
      ...sign(line?.send_spread_ms ?? null, spreadLimit, (ms) => `it took ${ms} ms to send a wave`),
      isShared: true,
    },
  ];
};

/** A stamp that the client takes itself is as late as the client is. */
const userStampSigns: Signs = (round, waitMs, cell) => {
  const lag = round.line?.loop_lag_p99_ms ?? null;
  // In a shorter round, the p99 of the lag is its one worst moment.
  const gapMs = (round.seconds >= 1 && cell.summary.itl_ms?.mean) || Number.POSITIVE_INFINITY;
  return [
    sign(lag, limitFor(waitMs), (ms) => `its event loop ran ${ms} ms late (p99)`),
    sign(
      lag,
      Math.max(LAG_GRAIN_MS, gapMs / 2),
      (ms) => `its event loop ran ${ms} ms late (p99), with chunks ${figure(gapMs)} ms apart`,
    ),
    {
      ...sign(
        round.line?.loop_lag_max_ms ?? null,
        Math.max(LONG_LAG_MS, waitMs),
        (ms) => `it was once ${ms} ms late`,
      ),
      suffices: true,
    },
    ...sendSigns(round, waitMs, cell),
    // Over a shorter round, the CPU figure is mostly the round's set-up.
    sign(
      round.seconds >= 1 ? (round.line?.client_cpu_pct ?? null) : null,
      90,
      (pct) => `it used ${pct}% of a core`,
    ),
  ];
};

/** The worst of the signs, if a third of the cell's rounds show one, or any shows one that suffices. */
function strainOf(cell: SummarizedCell, hasKernelStamps: boolean, signs: Signs) {
  const { rounds, summary, table } = cell;
  if (!summary.total_s) return null;
  const waitMs = summary.ttft_ms?.p50 ?? 1000 * summary.total_s.p50;
  const strains = rounds
    .filter(
      ({ okRows, line }) =>
        line && okRows.every((row) => table.texts.stamp_source.at(row) === "kernel") === hasKernelStamps,
    )
    .map((round) => signs(round, waitMs, cell).filter(({ weight }) => weight > 1))
    .filter((own) => own.length > 0);
  const worst = bestBy(strains.flat(), ({ weight }) => weight);
  if (!worst || (strains.length < rounds.length / 3 && !strains.flat().some(({ suffices }) => suffices)))
    return null;
  return {
    evidence: `The client was too busy in ${numeral(strains.length)} of ${plural(rounds.length, "round")}: ${worst.seen()}, against a median ${summary.ttft_ms ? waitName(summary) : "reply time"} of ${figure(waitMs)} ms.`,
    weight: worst.weight,
    /** So many times the workers would bring it within its limit. */
    overload: worst.isShared && worst.weight,
  };
}

/** The kernel's stamps come to harm in one way: packets that wait to be read all get the last one's time. */
function mergedReads(cell: SummarizedCell): Observation | null {
  const { ttft_doubt_ms: doubt, ttft_ms, doubtful_chunks, chunks } = cell.table.numbers;
  if (doubt.read === UNKNOWN) return null;
  const late = affected(
    cell,
    DOUBTFUL_SHARE,
    (row) => doubt.at(row) >= Math.max(1, MATERIAL_SHARE * ttft_ms.at(row)),
  );
  const doubtful = sumOf(cell.okRows, (row) => doubtful_chunks.at(row) || 0);
  const share = doubtful && doubtful / sumOf(cell.okRows, chunks.read);
  const harms = [
    share >= DOUBTFUL_SHARE &&
      `${percent(share)} of the chunks got a later one's time, which distorts the gaps between them`,
    late &&
      `in ${late.count} ${waitName(cell)} may be too long, typically by up to ${figure(medianOf(late.rows, doubt.read))} ms`,
  ].filter(Boolean);
  if (harms.length === 0) return null;
  return {
    evidence: `The client was too busy to read packets one by one: ${harms.join(", and ")}.`,
    remedy: moreRoom(cell),
    weight: Math.max(share, late?.weight ?? 0) / DOUBTFUL_SHARE,
  };
}

function clientSaturated(cell: SummarizedCell): Observation | null {
  const strain = strainOf(cell, false, userStampSigns);
  if (!strain) return mergedReads(cell);
  return {
    evidence: `${strain.evidence} Its own delay counts as the server's.`,
    remedy:
      cell.summary.client === "sdk"
        ? "Use client: wire, which costs far less than the SDKs."
        : moreRoom(cell, strain.overload),
    weight: strain.weight,
  };
}

function sendsLate(cell: SummarizedCell): Observation | null {
  const strain = strainOf(cell, true, sendSigns);
  return (
    strain && {
      evidence: `${strain.evidence} The times are sound, but the server got a gentler or less even load than was asked for.`,
      remedy: moreRoom(cell, strain.overload),
      weight: strain.weight,
    }
  );
}

function clientPaused({ paused }: SummarizedCell): Observation | null {
  if (paused.length === 0) return null;
  const lines = sumOf(paused, ({ length }) => length);
  return {
    evidence: `The client stood still in ${plural(paused.length, "round")}, as under Ctrl-Z, in a machine's sleep or when its clock is set. The figures leave out ${plural(lines, "line")}.`,
    remedy:
      "Keep the machine awake, and repeat the command with the same --out to measure those rounds again.",
    weight: lines,
  };
}

/** Tasks waited for cores that were all but full, and others had a real share of them. */
const [FULL_SHARE, OTHERS_SHARE, PRESSURE_PCT] = [0.85, 0.25, 10];

const SHORT_ROUND_QUEUE = 3;

function isCrowded({ line }: MeasuredRound): boolean {
  const { host_cores: cores, host_other_cores: others = null } = line ?? {};
  if (!line || !cores) return false;
  const queue = line.host_run_queue ?? 0;
  // Of a short round only the queue is known.
  if (line.host_busy_cores == null) return queue >= SHORT_ROUND_QUEUE * cores;
  if (line.host_busy_cores < FULL_SHARE * cores) return false;
  // The server is idle at a round's ends, so a queue there tells of others even where its own share is unknown.
  const hasOthers = others === null ? queue >= cores : others >= OTHERS_SHARE * cores && queue > 0;
  return (
    hasOthers && (line.host_pressure_pct == null ? queue >= cores : line.host_pressure_pct >= PRESSURE_PCT)
  );
}

function hostBusy({ rounds }: SummarizedCell): Observation | null {
  const crowded = rounds.filter((round) => round.okRows.length > 0 && isCrowded(round));
  const line = bestBy(crowded, (round) => round.line?.host_run_queue ?? 0)?.line;
  if (!line || crowded.length < rounds.length / 3) return null;
  const { host_other_cores: others, host_pressure_pct: pressure, host_run_queue: queue } = line;
  const cores = plural(line.host_cores ?? 0, "core");
  const signs = [
    others != null && `they used ${figure(others)} of its ${cores}`,
    others == null && line.host_busy_cores != null && `its ${cores} stayed full`,
    `${plural(queue ?? 0, "task")} wanted a core while no stream was open`,
    pressure != null && `some task waited for one ${percent(pressure / 100)} of the time`,
  ];
  return {
    evidence: `Other programs kept the server's machine busy in ${numeral(crowded.length)} of ${plural(rounds.length, "round")}: ${listed(signs.filter((each) => each !== false))}. The server may have been slower than it is alone.`,
    remedy: "Stop them, or give the server cores of its own, and measure again.",
    weight: queue ?? 0,
  };
}

/** The longest that the client, or a crowded machine, may have held anything up in the round. */
export function disturbanceMs(round: MeasuredRound): number {
  return Math.max(round.line?.loop_lag_max_ms ?? 0, isCrowded(round) ? CROWDED_WAIT_MS : 0);
}

/** Of the ok rows that pass `test`, those whose delay is more than such a disturbance, or a late read, explains. */
export function undisturbedRows(
  { rounds, table }: SummarizedCell,
  test: (row: number) => boolean,
  delayMs: (row: number) => number,
): Set<number> {
  const isSure = (row: number, round: MeasuredRound) =>
    test(row) && !(table.numbers.ttft_doubt_ms.at(row) > 0) && !(delayMs(row) < 2 * disturbanceMs(round));
  return new Set(rounds.flatMap((round) => round.okRows.filter((row) => isSure(row, round))));
}

function networkLatency({
  table,
  okRows,
  rounds,
  speech,
  summary,
  server,
  hosts,
}: SummarizedCell): Observation | null {
  const ttft = summary.ttft_ms;
  // A handshake on this machine takes only as long as the client waits for a core.
  const isHere = server?.machine
    ? [...hosts].every((host) => host === server.machine?.host)
    : rounds.some(({ line }) => line?.host_cores && line.clock_bound_ms === undefined);
  if (isHere) return null;
  // Handshakes of one wave wait for each other, so the quick ones are the ones that time the network.
  const trip = quantileOf(okRows, table.numbers.connect_ms.read, 0.1);
  if (!ttft || !(trip >= Math.max(LOOPBACK_MS, MATERIAL_SHARE * ttft.p50))) return null;
  if (okRows.some((row) => table.numbers.connect_ms.at(row) < LOOPBACK_MS / 2)) return null;
  return {
    evidence: `Connecting took ${figure(trip)} ms. ${speech ? "First-audio time" : "TTFT"} holds one such round trip, which is ${percent(trip / ttft.p50)} of its median.`,
    remedy: "To time the server alone, run streambench on its machine or close to it.",
    weight: trip / ttft.p50,
  };
}

function clockOffset({ rounds }: SummarizedCell): Observation | null {
  const shareIn = ({ line, seconds, spans }: MeasuredRound) =>
    ((line?.clock_bound_ms ?? 0) * spans.length) / (1000 * seconds) || 0;
  const worst = bestBy(rounds, shareIn);
  if (!worst || shareIn(worst) < MATERIAL_SHARE) return null;
  return {
    evidence: `Another machine's clock was known only within ${figure(worst.line?.clock_bound_ms as number)} ms, which is ${percent(shareIn(worst))} of a span. Each stream's times are sound, but total throughput and energy may be off by about that much.`,
    remedy: "Run streambench nearer to its workers and server_host, or use longer rounds.",
    weight: shareIn(worst),
  };
}

export const MACHINE_FINDINGS = {
  network_latency: { inCell: networkLatency },
  client_saturated: { inCell: clientSaturated },
  sends_late: { inCell: sendsLate },
  client_paused: { inCell: clientPaused },
  clock_offset: { inCell: clockOffset },
  host_busy: { inCell: hostBusy, bars: "loss" },
} satisfies Findings;
