import { hostname } from "node:os";
import type { Settings, SettingValues } from "../plan/cell.js";
import type { Secrets } from "../plan/secrets.js";
import type { Measured } from "../protocols/meter.js";
import { FEATURE_FIELDS, optionalSettingFields } from "../schema/feature-fields.js";
import { floatFields, formatLine } from "../schema/fields.js";
import { isDefault, isSettingName, SETTINGS } from "../schema/settings.js";
import type { DetailName } from "../schema/stream-details.js";
import { type Scalar, type StreamLine, settingFields, streamLineSchema } from "../schema/stream-line.js";
import { now } from "../util/clock.js";
import { unique } from "../util/collections.js";
import { FEATURES } from "../workload/request.js";
import type { Ended, Rest } from "./desk.js";

const SIMULATED_HEADER = "x-streambench-simulated";
const SERVERS_WORDS = ["error", "served_model"] as const;
const ALWAYS_RECORDED = ["server-timing"];

/** Gives every line of a run the same keys, in the same order, each of one type. */
export class LineFormat {
  private readonly blank: Record<string, Scalar>;
  private readonly settingNames: (keyof Settings)[];
  private readonly floats = floatFields(streamLineSchema.shape);
  private readonly textVars = new Set<string>();

  constructor(
    plan: Settings[],
    private readonly ids: { run_id: string; launch_id: string },
    private readonly secrets: Secrets,
    /** What the plan's files ask a protocol to carry. */
    features: string[] = [],
  ) {
    const vars = unique(plan.flatMap((settings) => Object.keys(settings.vars)));
    for (const name of vars) {
      const values = plan.map((settings) => settings.vars[name] ?? null).filter((value) => value !== null);
      if (new Set(values.map((value) => typeof value)).size > 1) this.textVars.add(name);
      if (values.some((value) => typeof value === "number" && !Number.isInteger(value)))
        this.floats.add(`var_${name}`);
    }
    const uses = {
      speech: plan.some(({ backend }) => backend === "speech"),
      tools: features.includes(FEATURES.tools) || plan.some(({ extra_body }) => extra_body.tools),
      images: features.includes(FEATURES.images),
      format: features.includes("response_format"),
      turns: plan.some(({ turns }) => turns && turns !== 1),
      sessions: plan.some(({ sessions_file }) => sessions_file),
      workers: plan.some(({ workers }) => workers),
    };
    function isUsed(name: string): boolean {
      if (isSettingName(name) && SETTINGS[name].fieldIfSet)
        return plan.some((settings: SettingValues) => !isDefault(name, settings[name]));
      const feature = Object.entries(FEATURE_FIELDS).find(([, fields]) => name in fields)?.[0];
      return !feature || uses[feature as keyof typeof uses];
    }
    const names = [
      ...Object.keys(streamLineSchema.shape).filter(isUsed),
      ...vars.map((name) => `var_${name}`),
      ...new Set(plan.flatMap(recordedHeaders).map((name) => `header_${name}`)),
    ];
    this.blank = Object.fromEntries(names.map((name) => [name, null]));
    const settingNames = Object.keys({ ...settingFields, ...optionalSettingFields }).filter(isUsed);
    this.settingNames = ["arm", "concurrency", ...settingNames] as (keyof Settings)[];
  }

  /** Does once for a round all that its lines have in common. */
  forRound(
    settings: Settings,
    round: Partial<StreamLine>,
  ): (measured: Measured, headers: Ended["headers"]) => StreamLine {
    const common = {
      ...this.blank,
      schema: 1,
      ...this.ids,
      host: hostname(),
      ...Object.fromEntries(this.settingNames.map((name) => [name, settings[name]])),
      ...this.varFields(settings),
      ...round,
    };
    const recorded = recordedHeaders(settings);
    const wallOffsetMs = Date.now() - 1000 * now();
    return (measured, headers) => {
      const line: Record<string, unknown> = { ...common };
      for (const [name, value] of Object.entries(measured)) line[name] = value ?? null;
      for (const name of recorded) line[`header_${name}`] = this.scrub(headers[name]);
      for (const name of SERVERS_WORDS) line[name] = this.scrub(measured[name]);
      line.sent_at = new Date(wallOffsetMs + 1000 * (measured.t_send ?? now())).toISOString();
      line.simulated ||= SIMULATED_HEADER in headers;
      return line as StreamLine;
    };
  }

  text(line: StreamLine): string {
    return formatLine(line, this.floats);
  }

  /** The stream's line for one of the files that go with `streams.jsonl`. */
  detail(name: DetailName, { run_id, round_id, stream_index }: StreamLine, { chunks, texts }: Rest): string {
    const key = JSON.stringify({ run_id, round_id, stream_index }).slice(0, -1);
    if (name === "chunks") return `${key},${chunks}}\n`;
    const scrubbed = (_: string, value: unknown): unknown =>
      typeof value === "string" ? this.scrub(value) : value;
    return `${key},${JSON.stringify(texts, scrubbed).slice(1)}\n`;
  }

  private scrub(text: string | null | undefined): string | null {
    return text === null || text === undefined ? null : this.secrets.scrub(text);
  }

  private varFields({ vars }: Settings): Record<string, unknown> {
    return Object.fromEntries(
      Object.entries(vars).map(([name, value]) => [
        `var_${name}`,
        this.secrets.hide(value !== null && this.textVars.has(name) ? String(value) : value, name),
      ]),
    );
  }
}

const recordedHeaders = ({ record_headers }: Settings): string[] => [
  ...ALWAYS_RECORDED,
  ...record_headers.map((name) => name.toLowerCase()),
];
