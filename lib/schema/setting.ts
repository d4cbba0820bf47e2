import type { z } from "zod";
import type { Value } from "./values.js";

export type Group = "arm" | "workload" | "run";

/** What there is to say of a setting. Whatever is left out is the usual, and the safe, case. */
export interface Facts {
  default?: unknown;
  /** For the help, where the default is worked out. */
  otherwise?: string;
  /** On the other kind of arm it is null. */
  only?: "text" | "speech";
  /** Elsewhere it is null, so that sweeping it makes no cells that differ only in their label. */
  appliesIf?(cell: Record<string, unknown>): boolean;
  /** It stands only at the top of an arms file, and no cell has it. */
  runWide?: true;
  /** A level adds its keys to those of the level above. */
  mergesByKey?: true;
  /** YAML would turn the model `1.10` into 1.1. */
  asWritten?: true;
  /** It is relative to the arms file. A name is what has the form `owner/model`, and starts with nothing that lies there. */
  isPath?: true | "or name";
  /** Too long for a hook's environment, or a possible secret. */
  notExported?: true;
  /** Its place and form in a default arm name. Without it, an arm setting that sweeps follows as `name=value`. */
  inName?: readonly [place: number, form?: (value: never) => string];
  /** A cell's key names it even at its default. Never for a new setting, which would change the keys of stored runs. */
  alwaysInKey?: true;
  /** Its field on a stream line. */
  field?: z.ZodType;
  /** Only a run that sets it has that field. For every new setting. */
  fieldIfSet?: true;
  /** A change needs another start of a managed server, another load of the model, or prompts sized anew. */
  invalidates?: readonly ("server" | "model" | "sizing")[];
  /** A change needs no new warm-up, sends the same request, lets a run resume, or lets two arms take turns. */
  keeps?: readonly ("warm-up" | "request" | "resume" | "turns")[];
  /** Keys of a mapping that only bound waiting, so that a change of them invalidates nothing. */
  patience?: readonly string[];
}

export interface Setting extends Value, Facts {
  help: string;
  /** A list of values makes one arm or cell of each. */
  sweeps: boolean;
  group: Group;
}

const declaring =
  <Sweeps extends boolean>(sweeps: Sweeps) =>
  <Schema extends z.ZodType, const Own extends Facts = Record<never, never>>(
    value: Value<Schema>,
    help: string,
    facts?: Own & Facts & Record<Exclude<keyof Own, keyof Facts>, never>,
  ): Value<Schema> & NoInfer<Own> & { help: string; sweeps: Sweeps } => ({
    ...value,
    ...(facts as Own),
    help,
    sweeps,
  });

export const one = declaring(false);
export const swept = declaring(true);

export function inGroup<Table extends Record<string, object>>(group: Group, table: Table) {
  const entries = Object.entries(table).map(([name, setting]) => [name, { ...setting, group }]);
  return Object.fromEntries(entries) as { [Name in keyof Table]: Table[Name] & { group: Group } };
}

/** The line fields of a table's settings. */
export function fieldsOf<Table extends Record<string, object>>(table: Table) {
  const entries = Object.entries(table).flatMap(([name, row]) => ("field" in row ? [[name, row.field]] : []));
  type FieldOf<Row> = Row extends { field: infer Field extends z.ZodType } ? Field : never;
  return Object.fromEntries(entries) as {
    [Name in keyof Table as Table[Name] extends { field: unknown } ? Name : never]: FieldOf<Table[Name]>;
  };
}

/** A setting's default in words, if it has one. */
export const defaultText = ({ otherwise, default: value }: Facts): string | undefined =>
  otherwise ?? (value === undefined || typeof value === "object" ? undefined : String(value));
