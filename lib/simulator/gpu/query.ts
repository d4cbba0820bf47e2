import { type Arguments, EXIT, Failure } from "./arguments.js";
import { CARD_NAME } from "./card.js";
import { APP_FIELDS, type Field, gpuFields } from "./fields.js";
import type { Rig } from "./folder.js";
import type { Reading } from "./sensors.js";

/** The lines that a query prints. Without a query, or with -L, they list the cards. */
export function query(args: Arguments, rig: Rig, readings: Reading[], isRepeat: boolean): string[] {
  const { "--query-gpu": gpuNames, "--query-compute-apps": appNames } = args;
  const format = [...(args["--format"]?.split(",") ?? []), ...(isRepeat ? ["noheader"] : [])];
  if (gpuNames !== undefined) return table(gpuNames, gpuFields(rig), readings, format);
  if (appNames !== undefined) {
    const apps = readings.flatMap((reading) => reading.tenants.map((tenant) => ({ ...reading, ...tenant })));
    return table(appNames, APP_FIELDS, apps, format);
  }
  return readings.map(({ index, uuid }) => `GPU ${index}: ${CARD_NAME} (UUID: ${uuid})`);
}

function table<Row>(names: string, known: Field<Row>[], rows: Row[], format: string[]): string[] {
  if (!format.includes("csv")) {
    throw new Failure(
      EXIT.badArgument,
      "\"--format=\" switch is missing. Please run 'nvidia-smi -h' for help.",
    );
  }
  const fields = names.split(",").map((name) => {
    const field = known.find((candidate) => candidate.names.includes(name.trim()));
    if (field) return field;
    throw new Failure(EXIT.badArgument, `Field "${name}" is not a valid field to query.\n`);
  });
  const header = fields.map(({ names: [name], unit }) => (unit ? `${name} [${unit}]` : name));
  const body = rows.map((row) => fields.map((field) => cell(field, row, !format.includes("nounits"))));
  return (format.includes("noheader") ? body : [header, ...body]).map((cells) => cells.join(", "));
}

function cell<Row>({ read, unit }: Field<Row>, row: Row, withUnits: boolean): string {
  const value = String(read(row) ?? "[N/A]");
  return withUnits && unit && /^\d/.test(value) ? `${value} ${unit}` : value;
}
