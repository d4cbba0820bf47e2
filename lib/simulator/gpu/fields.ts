import { misuse, SMI_EXIT, type SmiArguments, SmiError } from "./arguments.js";
import { cardName } from "./card.js";
import { highestPoint, lowestPoint } from "./curve.js";
import type { Rig } from "./folder.js";
import {
  AVERAGE_FIELD,
  type PowerField,
  plainField,
  SENSOR_MODELS,
  type SensorModel,
} from "./power-sensor.js";
import { type CardReading, REASONS, type SimTenant } from "./sensors.js";

/** A column of a query. `names` starts with the one that the header prints; `read` gives `null` for `[N/A]`. */
interface QueryField<Row> {
  names: string[];
  unit?: string;
  read(row: Row): string | number | null;
}

const TOTAL_MIB = 24_576;
const RESERVED_MIB = 400;
const MEMORY_MHZ = { busy: 10_251, idle: 405 };

function field<Row = CardReading>(
  names: string,
  read: QueryField<Row>["read"],
  unit?: string,
): QueryField<Row> {
  return { names: names.split(" "), read, unit };
}

function watts(name: string, read: (reading: CardReading) => number | null): QueryField<CardReading> {
  return field(name, (reading) => read(reading)?.toFixed(2) ?? null, "W");
}

const draw = (
  name: string,
  of: (model: SensorModel, driver: string) => PowerField,
): QueryField<CardReading> =>
  watts(name, ({ rig, sensed }) =>
    rig.fault === "no_power_reading" ? null : sensed((model) => of(model, driverVersion(rig))),
  );

function mask(bits: number): string {
  return `0x${bits.toString(16).toUpperCase().padStart(16, "0")}`;
}

function timestamp(): string {
  const time = new Date();
  const local = new Date(time.getTime() - time.getTimezoneOffset() * 60_000);
  return local.toISOString().slice(0, -1).replaceAll("-", "/").replace("T", " ");
}

export function driverVersion(rig: Rig): string {
  return rig.driver ?? (rig.fault === "old_driver" ? "470.82.01" : "595.71.05");
}

const COMMON_FIELDS: QueryField<CardReading>[] = [
  field("timestamp", timestamp),
  field("driver_version", ({ rig }) => driverVersion(rig)),
  field("count", ({ rig }) => rig.count),
  field("index", ({ index }) => index),
  field("name gpu_name", ({ rig }) => cardName(rig)),
  field("uuid gpu_uuid", ({ uuid }) => uuid),
  field("serial gpu_serial", ({ serial }) => serial),
  field("pci.bus_id gpu_bus_id", ({ bus }) => bus),
  field("vbios_version", () => "00.00.00.00.00"),
  field("persistence_mode", () => "Enabled"),
  field("compute_mode", () => "Default"),
  field("pstate", ({ busy }) => (busy ? "P2" : "P8")),
  field("pcie.link.gen.current", ({ busy }) => (busy ? 4 : 1)),
  field("pcie.link.gen.max", () => 4),
  field("pcie.link.width.current", () => 16),
  field("pcie.link.width.max", () => 16),
  field("mig.mode.current", () => null),
  field("ecc.mode.current", () => null),
  field("fan.speed", ({ temperatureC }) => Math.min(100, Math.max(0, 2 * (temperatureC - 40))), "%"),
  field("temperature.gpu", ({ temperatureC }) => temperatureC),
  field("temperature.memory", () => "N/A"),
  field("memory.total", () => TOTAL_MIB, "MiB"),
  field("memory.used", ({ memoryMib }) => memoryMib, "MiB"),
  field("memory.free", ({ memoryMib }) => Math.max(0, TOTAL_MIB - RESERVED_MIB - memoryMib), "MiB"),
  field("utilization.gpu", ({ busy }) => (busy ? 98 : 0), "%"),
  field("utilization.memory", ({ busy }) => (busy ? 80 : 0), "%"),
  field("power.management", () => "Enabled"),
  draw("power.draw", plainField),
  // No real card has this field: it is what a meter outside would read.
  watts("external.power", ({ rig, drawW }) => drawW / (rig.sensor ? SENSOR_MODELS[rig.sensor].gain : 1)),
  watts("power.limit", ({ rig, limitW }) => (rig.fault === "unsupported" ? null : limitW)),
  watts("enforced.power.limit", ({ limitW }) => limitW),
  watts("power.default_limit", ({ rig }) => highestPoint(rig.curve).cap_w),
  watts("power.min_limit", ({ rig }) => lowestPoint(rig.curve).cap_w),
  watts("power.max_limit", ({ rig }) => highestPoint(rig.curve).cap_w),
  field("clocks.current.graphics clocks.gr", ({ smMhz }) => smMhz, "MHz"),
  field("clocks.current.sm clocks.sm", ({ smMhz }) => smMhz, "MHz"),
  field("clocks.current.memory clocks.mem", ({ busy }) => MEMORY_MHZ[busy ? "busy" : "idle"], "MHz"),
  field("clocks.max.graphics clocks.max.gr", ({ rig }) => highestPoint(rig.curve).sm_mhz, "MHz"),
  field("clocks.max.sm", ({ rig }) => highestPoint(rig.curve).sm_mhz, "MHz"),
  field("clocks.max.memory clocks.max.mem", () => MEMORY_MHZ.busy, "MHz"),
];

const NEW_DRIVER_FIELDS: QueryField<CardReading>[] = [
  draw("power.draw.instant", ({ fast }) => fast),
  draw("power.draw.average", () => AVERAGE_FIELD),
  field("memory.reserved", () => RESERVED_MIB, "MiB"),
  field("compute_cap", () => "8.9"),
  field(
    "clocks.applications.graphics clocks.applications.gr",
    () => "[Requested functionality has been deprecated]",
    "MHz",
  ),
];

function reasonFields(prefixes: string[]): QueryField<CardReading>[] {
  const named = (suffix: string) => prefixes.map((prefix) => `${prefix}.${suffix}`).join(" ");
  return [
    field(named("supported"), () => mask(0x1ff)),
    field(named("active"), ({ reasons }) => mask(reasons)),
    ...Object.entries(REASONS).map(([name, bit]) =>
      field(named(name), ({ reasons }) => (reasons & bit ? "Active" : "Not Active")),
    ),
  ];
}

export function gpuFields(rig: Rig): QueryField<CardReading>[] {
  if (Number.parseInt(driverVersion(rig), 10) <= 530)
    return [...COMMON_FIELDS, ...reasonFields(["clocks_throttle_reasons"])];
  return [
    ...COMMON_FIELDS,
    ...NEW_DRIVER_FIELDS,
    ...reasonFields(["clocks_event_reasons", "clocks_throttle_reasons"]),
  ];
}

const APP_FIELDS: QueryField<CardReading & SimTenant>[] = [
  field("timestamp", timestamp),
  field("gpu_name", ({ rig }) => cardName(rig)),
  field("gpu_uuid", ({ uuid }) => uuid),
  field("gpu_serial", ({ serial }) => serial),
  field("gpu_bus_id", ({ bus }) => bus),
  field("pid", ({ pid }) => pid),
  field("process_name name", ({ name }) => name),
  field("used_gpu_memory used_memory", ({ memoryMib }) => memoryMib, "MiB"),
];

/** The lines that a query prints. Without a query, or with -L, they list the cards. */
export function query(args: SmiArguments, rig: Rig, readings: CardReading[], isRepeat: boolean): string[] {
  const { "--query-gpu": gpuNames, "--query-compute-apps": appNames } = args;
  const format = [...(args["--format"]?.split(",") ?? []), ...(isRepeat ? ["noheader"] : [])];
  if (gpuNames !== undefined) return table(gpuNames, gpuFields(rig), readings, format);
  if (appNames !== undefined) {
    const apps = readings.flatMap((reading) => reading.tenants.map((tenant) => ({ ...reading, ...tenant })));
    return table(appNames, APP_FIELDS, apps, format);
  }
  return readings.map(({ index, uuid }) => `GPU ${index}: ${cardName(rig)} (UUID: ${uuid})`);
}

function table<Row>(names: string, known: QueryField<Row>[], rows: Row[], format: string[]): string[] {
  if (!format.includes("csv")) throw misuse('"--format=" switch is missing');
  const fields = names.split(",").map((name) => {
    const field = known.find((candidate) => candidate.names.includes(name.trim()));
    if (field) return field;
    throw new SmiError(SMI_EXIT.badArgument, `Field "${name}" is not a valid field to query.\n`);
  });
  const header = fields.map(({ names: [name], unit }) => (unit ? `${name} [${unit}]` : name));
  const body = rows.map((row) => fields.map((field) => cell(field, row, !format.includes("nounits"))));
  return (format.includes("noheader") ? body : [header, ...body]).map((cells) => cells.join(", "));
}

function cell<Row>({ read, unit }: QueryField<Row>, row: Row, withUnits: boolean): string {
  const value = String(read(row) ?? "[N/A]");
  return withUnits && unit && /^\d/.test(value) ? `${value} ${unit}` : value;
}
