import { isLoad, type Searched } from "../schema/search.js";
import { type Choices, SETTINGS } from "../schema/settings.js";
import { shareOf } from "../schema/values.js";
import { ensure, keyOf } from "../util/collections.js";
import { type Cell, idOf, type Level, type SearchSettings, SettingError } from "./cell.js";

const [DURATION_S, MAX_SLOWDOWN] = [60, 0.05];
/** Requests a round: the fewest that have a 95th percentile, and the fewest with which `max_repeats` can prove an SLO. */
const [FIRST_REQUESTS, LEAST_REQUESTS] = [20, 5];
/** A wave of one is one stream, and it takes 59 to show an SLO. */
const ROUNDS_TO_SHOW = 60;
/** Of `duration_s`, for the rounds that only bracket a load. */
const SHORT_SHARE = 0.25;
const BOUNDS = {
  rate: [null, 1000],
  concurrency: [1, 1024],
  power_cap_w: ["auto1", null],
  clock_mhz: [510, null],
} as const;

type Build = (given: Choices, search: SearchSettings) => Cell;

/** A search's first probe, which leads to all the others. `build` makes a cell of one choice of every setting. */
export function firstProbe(written: Choices, build: Build): Cell {
  const asked = typeof written.search === "string" ? { over: written.search } : written.search;
  const { over, from, to, max_slowdown } = asked as Exclude<Choices["search"], string | null | undefined>;
  const given: Choices =
    over === "rate"
      ? {
          ...written,
          load: written.load ?? "poisson",
          duration_s: written.duration_s ?? (written.requests ? null : DURATION_S),
        }
      : over === "concurrency"
        ? { ...written, max_repeats: written.max_repeats ?? ROUNDS_TO_SHOW }
        : written;
  const rateOf = (requests: number): number =>
    Math.min(
      Number(to ?? 1000),
      Math.max(0.001, Number((requests / (given.duration_s ?? DURATION_S)).toPrecision(2))),
    );
  const slo = given.slo && Object.keys(given.slo).length > 0 ? given.slo : null;
  const search: SearchSettings = {
    over,
    from: checked(over, "from", from) ?? BOUNDS[over][0] ?? rateOf(LEAST_REQUESTS),
    to: checked(over, "to", to) ?? BOUNDS[over][1],
    slo,
    max_slowdown: max_slowdown ? shareOf(max_slowdown) : slo || isLoad(over) ? null : MAX_SLOWDOWN,
  };
  refuseUnanswerable(search, given);

  const buildAt = (level: Level, isShort = false): Cell => {
    const length = isShort && { duration_s: Math.max(0.001, SHORT_SHARE * Number(given.duration_s)) };
    return build({ ...given, ...length, [over]: level, arm: armAt(given, over, level) }, search);
  };
  const start = given[over] ?? (over === "rate" && from == null ? rateOf(FIRST_REQUESTS) : search.from);
  const firstLevel = isLoad(over) ? Math.min(Math.max(Number(start), +search.from), Number(search.to)) : null;
  const first = buildAt(firstLevel);
  // Whatever a probe would be refused for must come to light now.
  for (const bound of [search.from, search.to]) buildAt(bound);
  const cells = new Map([[keyOf(firstLevel, false), first]]);
  first.probeAt = (level, isShort = false) =>
    ensure(cells, keyOf(level, isShort), () => {
      const { key, settings, nameParts } = buildAt(level, isShort);
      // A default context is worked out later, over the whole plan.
      return {
        ...first,
        key,
        nameParts,
        settings: { ...settings, context_length: first.settings.context_length },
      };
    });
  return first;
}

function checked(over: Searched, name: string, bound: unknown): number | string | null {
  if (bound == null) return null;
  const { schema, coerce, expects } = SETTINGS[over];
  const { success, data } = schema.safeParse(coerce(bound));
  if (success && data !== "auto") return data as number | string;
  const form = expects.replace(", or auto", "");
  throw new SettingError("search", `search.${name} must be ${form}, not ${JSON.stringify(bound)}.`);
}

/** Each cap or clock is an arm. A default name has it already. */
function armAt({ arm }: Choices, over: Searched, level: Level): Choices["arm"] {
  const form = SETTINGS[over].inName?.[1];
  return arm && form && level !== null && !arm.includes(`{${over}}`) ? `${arm}-${form(level as never)}` : arm;
}

function refuseUnanswerable({ over, from, to, slo, max_slowdown }: SearchSettings, given: Choices): void {
  const isPaced = given.load === "poisson" || given.load === "constant";
  const areAlike = to !== null && from !== "auto1" && typeof from === typeof to;
  const problems: [isBroken: unknown, message: string][] = [
    [
      isLoad(over) && !slo,
      `search: ${over} looks for the highest load that meets an slo, and there is none. Add one, as in slo: {ttft_ms: 500}.`,
    ],
    [
      areAlike && Number.parseFloat(String(from)) >= Number.parseFloat(String(to)),
      `search.from (${from}) must be below search.to (${to}). Give both.`,
    ],
    [
      isLoad(over) && max_slowdown,
      "search.max_slowdown is for caps and clocks; a load is held to the slo. Remove it.",
    ],
    [
      over === "rate" && !isPaced,
      `load: ${given.load} has no rate to search. Use load: poisson, or constant.`,
    ],
    [
      over === "concurrency" && (isPaced || given.load === "trace"),
      `load: ${given.load} has no concurrency to search. Use load: closed, or wave.`,
    ],
    [
      !isLoad(over) && given[over],
      `search sets ${over} itself. Remove it; search.from and search.to give the bounds.`,
    ],
    [
      over === "power_cap_w" && given.cap_commands && !(typeof from === "number" && typeof to === "number"),
      "cap_commands cannot tell a device's range. Give search.from and search.to in watts.",
    ],
    [
      !isLoad(over) && given.telemetry_hz === 0,
      "search needs energy, which is not read at telemetry_hz 0. Raise that.",
    ],
    [
      slo && given.stream === false && (slo.ttft_ms ?? slo.decode_tok_s ?? slo.itl_ms),
      "replies that are not streamed cannot be held to an slo of TTFT, speed or gaps. Remove stream: false, or give only total_s.",
    ],
    [
      slo?.decode_tok_s && (given.backend === "speech" || given.max_tokens === 1),
      "these streams have no decode speed to hold to the slo. Give only ttft_ms.",
    ],
    [
      given.precision || (given.server_starts ?? 1) > 1,
      "a search decides its own rounds, on one server start. Set precision and server_starts to null for this arm, and use them in a run at the level that it finds.",
    ],
  ];
  const problem = problems.find(([isBroken]) => isBroken);
  if (problem) throw new SettingError("search", problem[1]);
}

/** A search's probes at its bounds, which stand for all that it may ask of a server and a card. */
export function boundsOf({ settings: { search }, probeAt }: Cell): Cell[] {
  return search && probeAt
    ? [search.from, search.to].flatMap((level) => (level === null ? [] : probeAt(level)))
    : [];
}

export const withBounds = (cells: Cell[]): Cell[] => [
  ...new Set(cells.flatMap((cell) => [cell, ...boundsOf(cell)])),
];

/** A cell of the plan that has the name which a search would give one of its probes. */
export function takenName(cells: Cell[]): string | undefined {
  const ids = new Set(cells.map(idOf));
  for (const { settings, probeAt } of cells) {
    const over = settings.search?.over;
    if (!over || isLoad(over)) continue;
    const named = cells.map((other) => Number(/(\d+)(?:W|MHz)\b/.exec(other.settings.arm)?.[1]));
    const levels = new Set([...named, ...cells.map((other) => Number(other.settings[over]))].filter(Boolean));
    const twin = [...levels].map((level) => probeAt?.(level) as Cell).find((probe) => ids.has(idOf(probe)));
    if (twin) return twin.settings.arm;
  }
  return undefined;
}
