import { mainWorkload } from "../../../figures/cell-summary.js";
import type { CellSummary } from "../../../judge/cell.js";
import { cellRef } from "../../../read/run.js";
import { bestBy, groupBy, unique } from "../../../util/collections.js";
import { capitalized, figure, numeral, percent } from "../../../util/words.js";
import type { ChartedCells } from "../charted-cells.js";
import type { Bar, RoundDetail, StreamDetail, StreamFields, Timeline } from "../round-details.js";
import { extentOf, quantity } from "./channels.js";
import { ALARM, type Chart, type ChartRow, INK, MUTED, PALE, type Spec, TIP } from "./chart.js";
import { ROOMS } from "./panels.js";

const MAX_TIMELINES = 4;
const READABLE_CONCURRENCY = 32;
/** A session's phases have the same colours in every arm. */
const OF_SESSIONS = {
  prefill: "#56b4e9",
  "prefill after a cache miss": "#e69f00",
  decode: "#0072b2",
  pause: PALE,
};
/** The pixels between two figures, and beside a plot. */
const [BETWEEN, BESIDE] = [28, 80];

/** One round of a cell, with its place there. */
interface Excerpt {
  cell: CellSummary;
  at: number;
  round: RoundDetail;
  timeline: Timeline;
}

/** What the timelines of a report share: the ends of their scales, and their width. */
interface Frame {
  seconds: number;
  watts: number;
  width: number;
}

/** One round of each arm, or of the fastest and the slowest of many. */
export const typicalRounds = (chosen: ChartedCells): Excerpt[] =>
  chosenCells(chosen).map((cell) => typicalRound(chosen, cell));

/** Those rounds, on one time scale. */
export function timelineCharts(chosen: ChartedCells): Chart[] {
  const excerpts = typicalRounds(chosen);
  // On the page they share a row; each is a figure of its own.
  const share = chosen.room === ROOMS.page ? (excerpts.length === 3 ? 3 : Math.min(2, excerpts.length)) : 1;
  const frame = frameOf(excerpts, (chosen.room - BETWEEN * (share - 1)) / share);
  return excerpts.map((excerpt, index) => ({
    ...chartOf(chosen, excerpt, frame, hasStall(excerpt) && "Chosen among the rounds with a stall."),
    id: excerpts.length === 1 ? "round-timeline" : `round-timeline-${index + 1}`,
  }));
}

/** The timeline of the round that a reader has opened, if its lines have stamps. */
export function roundChart(chosen: ChartedCells, cell: CellSummary, at: number): Chart | undefined {
  const excerpt = excerptsOf(chosen, cell).find((each) => each.at === at);
  return excerpt && { ...chartOf(chosen, excerpt, frameOf([excerpt], chosen.room)), id: "open-round" };
}

const excerptsOf = (chosen: ChartedCells, cell: CellSummary): Excerpt[] =>
  chosen
    .detail(cell)
    .rounds.flatMap((round, at) => (round.timeline ? { cell, at, round, timeline: round.timeline } : []));

const hasStall = ({ round }: Excerpt): boolean => round.streams.some(({ bar }) => bar?.stalls);

/** The round of median length. Those with a stall come before the others. */
function typicalRound(chosen: ChartedCells, cell: CellSummary): Excerpt {
  const all = excerptsOf(chosen, cell).sort((a, b) => Number(a.round.seconds) - Number(b.round.seconds));
  const pool = all.some(hasStall) ? all.filter(hasStall) : all;
  return pool[Math.floor(pool.length / 2)] as Excerpt;
}

function frameOf(excerpts: Excerpt[], pixels: number): Frame {
  const readings = excerpts.flatMap(powerRows).flatMap(({ data }) => [data.power_w, data.limit_w]);
  return {
    seconds: Math.max(...excerpts.map(({ timeline }) => timeline.seconds)),
    watts: 1.1 * extentOf([1, ...readings] as (number | null)[])[1],
    width: Math.floor(pixels) - BESIDE,
  };
}

function chosenCells(chosen: ChartedCells): CellSummary[] {
  const timed = chosen.cells.filter((cell) => excerptsOf(chosen, cell).length > 0);
  const readable = timed.filter(({ concurrency }) => (concurrency ?? 0) <= READABLE_CONCURRENCY);
  const cells = mainWorkload(readable.some(({ concurrency }) => concurrency !== 1) ? readable : timed);
  if (cells.length <= MAX_TIMELINES) return cells;
  const extreme = (sign: number) => bestBy(cells, ({ requests_per_s }) => sign * (requests_per_s ?? 0));
  return unique([extreme(1), extreme(-1)] as CellSummary[]);
}

function chartOf(
  chosen: ChartedCells,
  excerpt: Excerpt,
  frame: Frame,
  why: string | false = false,
): Omit<Chart, "id"> {
  const { seconds, watts, width } = frame;
  const { cell, round, timeline } = excerpt;
  const { order, count, wave } = timeline;
  const [streams, power] = [streamRows(excerpt), powerRows(excerpt)];
  const time = (titled: boolean) =>
    quantity("start_s", {
      scale: { domain: [0, seconds], nice: false },
      axis: { title: titled ? "Time since the first send (s)" : null, labels: titled, tickCount: width / 80 },
    });
  const server = serverRows(excerpt);
  const has = (field: string) => server.some(({ data }) => data[field] !== null);
  const panels = [
    (x: Spec) => barsView(excerpt, streams, x, chosen.legend.series(cell).color, width),
    (has("running") || has("waiting")) && requestsView,
    has("kv_usage") && kvView,
    power.length > 0 && ((x: Spec) => powerView(x, watts)),
  ].filter((panel) => panel !== false);
  const views = panels.map((panel, at) => panel(time(at === panels.length - 1)));
  const shown = unique(round.streams.flatMap(({ bar }) => bar?.row ?? [])).length;
  const part = `${numeral(shown)} of ${numeral(count)} ${order === "session" ? "sessions" : "streams"}`;
  return {
    title: `One round of ${chosen.legend.name(cell)}`,
    notes: [
      `${capitalized(chosen.workload(cell))}${round.repeat === null ? "" : `, repeat ${round.repeat}`}.`,
      wave !== null && (wave === 0 ? "Its first wave." : "Its first wave with a stall."),
      why,
      order === "session"
        ? "A row a session. Prefill lasts until the first token, so it holds any queue."
        : `A bar a stream, in order of ${cell.speech ? order.replace("token", "audio") : order}.`,
      order === "session" &&
        cell.cache_misses === null &&
        "Cache misses are unknown: there is no count of cached tokens.",
      shown < count && (order === "first token" ? `${part}, at even steps.` : `The first ${part}.`),
      timeline.isThinned && "Only some readings are drawn, at even steps, so a brief peak may not show.",
      has("running") && "Requests, by the server's samples: solid are running, dotted are waiting.",
      power.some(({ data }) => data.limit_w !== null) && "Dashed: the power limit.",
    ],
    width: width + 40,
    rows: [...streams, ...server, ...power],
    view: { vconcat: views.map((view) => ({ width, ...view })), spacing: 10 },
  };
}

function barsView({ timeline }: Excerpt, rows: ChartRow[], x: Spec, decoding: string, width: number): Spec {
  const colors = Object.entries({
    waiting: timeline.order === "session" ? "#8c959f" : PALE,
    decoding,
    synthesizing: decoding,
    ...OF_SESSIONS,
    stalled: INK,
    failed: ALARM,
  }).filter(([kind]) => rows.some(({ data }) => data.kind === kind));
  const color = {
    field: "kind",
    type: "nominal",
    scale: { domain: colors.map(([kind]) => kind), range: colors.map(([, shade]) => shade) },
    legend: {
      title: null,
      symbolType: "square",
      columns: timeline.order === "session" && width < 500 ? 2 : undefined,
    },
  };
  const places = unique(rows.map(({ look }) => look.place as number));
  const every = 2 ** Math.max(0, Math.ceil(Math.log2(places.length / 16)));
  const y = {
    field: "place",
    type: "ordinal",
    scale: { paddingInner: places.length > 64 ? 0.1 : 0.25, paddingOuter: 0.2 },
    axis: {
      title: timeline.order === "session" ? "Session" : "Stream",
      values: places.filter((place) => place % every === 0),
      ticks: false,
      domain: false,
      labelPadding: 6,
    },
  };
  const cross = {
    transform: [{ filter: { field: "kind", equal: "failed" } }],
    mark: { type: "text", text: "×", color: ALARM, fontSize: 14, fontWeight: "bold", dx: 5 },
    encoding: { x: { ...x, field: "end_s" } },
  };
  return {
    transform: [{ filter: "datum.place" }],
    height: Math.min(340, 40 + 16 * places.length),
    encoding: { y, ...TIP },
    layer: [{ mark: "bar", encoding: { x, x2: { field: "end_s" }, color } }, cross],
  };
}

/** A gauge is known only at its samples, so each has a dot. */
function gaugeView(x: Spec, y: Spec, lines: Record<string, Spec>): Spec {
  const layer = Object.entries(lines).flatMap(([field, look]) => [
    { mark: { type: "line", strokeWidth: 1.4, ...look, aria: false }, encoding: { y: quantity(field, y) } },
    {
      mark: { type: "circle", color: look.color, size: 14, opacity: 1 },
      encoding: { y: quantity(field, y), ...TIP },
    },
  ]);
  return { transform: [{ filter: { field: "kind", equal: "server" } }], height: 60, encoding: { x }, layer };
}

const requestsView = (x: Spec): Spec =>
  gaugeView(
    x,
    { axis: { title: "Requests", tickCount: 3, tickMinStep: 1, format: "d" } },
    { running: { color: INK }, waiting: { color: ALARM, strokeDash: [2, 2] } },
  );

const kvView = (x: Spec): Spec =>
  gaugeView(
    x,
    { scale: { domain: [0, 1] }, axis: { title: "KV cache", values: [0, 0.5, 1], format: "%" } },
    { kv_usage: { color: INK } },
  );

function powerView(x: Spec, watts: number): Spec {
  const y = (field: string) =>
    quantity(field, {
      scale: { domain: [0, watts], nice: false },
      axis: { title: "Power (W)", tickCount: 3 },
    });
  const line = (field: string, look: Spec): Spec => ({
    mark: { type: "line", ...look, aria: false },
    encoding: { y: y(field), detail: { field: "gpu" } },
  });
  return {
    transform: [{ filter: { field: "kind", equal: "power" } }],
    height: 90,
    encoding: { x },
    layer: [
      line("limit_w", { color: MUTED, strokeWidth: 1, strokeDash: [4, 3] }),
      line("power_w", { color: INK, strokeWidth: 1.4 }),
      { mark: { type: "circle", color: INK, size: 8, opacity: 1 }, encoding: { y: y("power_w"), ...TIP } },
    ],
  };
}

const identity = ({ cell, round }: Excerpt) => ({
  ...cellRef(cell),
  simulated: cell.simulated,
  repeat: round.repeat,
});

type Phase = [kind: string, from: number, to: number];
type Drawn = StreamDetail & { bar: Bar };

/** A stream's wait, its decoding or failure, and over that its stalls. */
function phasesOf(
  { cell, timeline }: Excerpt,
  { fields, bar: { sent, first, end, stalls = [] } }: Drawn,
): Phase[] {
  const [wait, decode] =
    timeline.order === "session"
      ? [fields.cache_miss_cause && cell.cache_misses ? "prefill after a cache miss" : "prefill", "decode"]
      : ["waiting", cell.speech ? "synthesizing" : "decoding"];
  // A reply that came in one piece shows no prefill of its own.
  const phases: Phase[] = [
    [timeline.order === "session" && fields.ttft_ms === undefined ? "waiting" : wait, sent, first ?? end],
  ];
  if (fields.error_kind) phases.push(["failed", first ?? end, end]);
  else if (first !== null && end > first) phases.push([decode, first, end]);
  return [...phases, ...stalls.map((stall): Phase => ["stalled", ...stall])];
}

function tipOf({ cell, timeline }: Excerpt, { fields, bar }: Drawn): string[] {
  const told = (name: keyof StreamFields, say: (text: string) => string, show = figure) =>
    typeof fields[name] === "number" ? [say(show(fields[name]))] : [];
  return [
    ...(timeline.order === "session"
      ? [
          ...told("turn", (turn) => `Session ${bar.row}, turn ${turn}`, numeral),
          ...told("prompt_tokens", (count) => `${count} prompt tokens`, numeral),
        ]
      : told("stream_index", (index) => `Stream ${index}`, numeral)),
    ...(fields.error_kind ? [`failed: ${fields.error_kind}`] : []),
    ...(fields.cache_miss_cause && cell.cache_misses
      ? told(
          "cache_missed_tokens",
          (count) => `the cache missed ${count} (${fields.cache_miss_cause})`,
          numeral,
        )
      : []),
    ...told("ttft_ms", (ms) => `first ${cell.speech ? "audio" : "token"} after ${ms} ms`),
    ...told("completion_tokens", (count) => `${count} tokens`, numeral),
    ...told("decode_tok_s", (speed) => `${speed} tok/s`),
    ...told("audio_seconds", (seconds) => `${seconds} s of audio`),
    ...told("rtf", (rtf) => `rtf ${rtf}`),
    ...told("underruns", (count) => `underruns: ${count}`, numeral),
  ];
}

function streamRows(excerpt: Excerpt): ChartRow[] {
  const drawn = excerpt.round.streams.filter((stream): stream is Drawn => !!stream.bar);
  const inOrder = drawn.sort((a, b) => a.bar.row - b.bar.row || a.bar.sent - b.bar.sent);
  return groupBy(inOrder, ({ bar }) => bar.row).flatMap((streams) => {
    // An agent's requests may overlap. Each then takes a lane under its session's row, and this is when each lane is free.
    const lanes: number[] = [];
    return streams.flatMap((stream) => {
      const { fields, bar } = stream;
      const pause: Phase[] =
        lanes.length > 0 && bar.sent > Math.max(...lanes) ? [["pause", Math.max(...lanes), bar.sent]] : [];
      const lane = [...lanes, 0].findIndex((free) => free <= Math.max(0, bar.sent));
      lanes[lane] = bar.end;
      const tip = tipOf(excerpt, stream);
      const own = excerpt.timeline.order === "session" && { session: bar.row, turn: fields.turn };
      return [...pause, ...phasesOf(excerpt, stream)].map(([kind, start_s, end_s]) => ({
        data: {
          kind,
          ...identity(excerpt),
          stream_index: fields.stream_index ?? null,
          ...own,
          start_s,
          end_s,
        },
        look: { place: bar.row + lane / 1000, round: excerpt.at, stream: stream.place },
        tip:
          kind === "pause"
            ? [`A pause of ${figure(end_s - start_s)} s`, `before turn ${fields.turn}`]
            : kind === "stalled"
              ? [...tip, `stalled for ${figure(1000 * (end_s - start_s))} ms`]
              : tip,
      }));
    });
  });
}

const serverRows = (excerpt: Excerpt): ChartRow[] =>
  excerpt.timeline.server.map(([start_s, running, waiting, kv_usage]) => ({
    data: { kind: "server", ...identity(excerpt), start_s, running, waiting, kv_usage },
    look: { round: excerpt.at },
    tip: [
      ...(running === null ? [] : [`${numeral(running)} running`]),
      ...(waiting === null ? [] : [`${numeral(waiting)} waiting`]),
      ...(kv_usage === null ? [] : [`KV cache ${percent(kv_usage)} full`]),
      `at ${figure(start_s)} s`,
    ],
  }));

const powerRows = (excerpt: Excerpt): ChartRow[] =>
  excerpt.timeline.power.flatMap(({ uuid, readings }, gpu) =>
    readings.map(([start_s, power_w, limit_w]) => ({
      data: { kind: "power", ...identity(excerpt), start_s, gpu_uuid: uuid, power_w, limit_w },
      look: { gpu, round: excerpt.at },
      tip: [power_w === null ? "No reading" : `${figure(power_w)} W`, `at ${figure(start_s)} s`],
    })),
  );
