import { basename } from "node:path";
import { split } from "shlex";
import type { SettingName } from "../schema/settings.js";
import type { Scalar } from "../schema/stream-line.js";
import { describeError } from "../util/errors.js";
import { suggest } from "../util/spelling.js";
import { isRecord } from "../util/text.js";
import { SettingError } from "./cell.js";

export type Scope = Map<string, Scalar>;
export type WrittenCommand = string | (string | number)[];

// In order: a shell's ${X}, which stays; the escape {{x}}; a name.
const TEMPLATE = /\$\{[^}]*\}|\{(\{[A-Za-z_]\w*\})\}|\{([A-Za-z_]\w*)\}/g;
const WHOLE_VALUE = /^\{([A-Za-z_]\w*)\}$/;
const INERT_IN_A_SHELL = /^[\w@%+=:,./-]*$/;

function lookUp(setting: SettingName, name: string, scope: Scope): Scalar {
  const value = scope.get(name);
  if (value !== undefined) return value;
  const hint = suggest(name, [...scope.keys()]);
  throw new SettingError(
    setting,
    `${setting} uses {${name}}, which is no setting or var that it can use. ${hint} For plain braces, write {{${name}}}.`,
  );
}

export function fillText(setting: SettingName, text: string, scope: Scope, isShellCode = false): string {
  return text.replace(TEMPLATE, (match, escaped: string | undefined, name: string | undefined) => {
    if (name === undefined) return escaped ?? match;
    const value = lookUp(setting, name, scope) ?? (setting === "arm" ? "default" : null);
    if (value === null) {
      throw new SettingError(
        setting,
        `${setting} uses {${name}}, which is not set for this arm. Set ${name}.`,
      );
    }
    if (isShellCode && !INERT_IN_A_SHELL.test(String(value))) {
      throw new SettingError(
        setting,
        `${setting} would hand {${name}} to a shell as code, and its value has characters that a shell acts on. ` +
          `Pass it as an argument instead: sh -c 'echo "$1"' sh {${name}}`,
      );
    }
    return String(value);
  });
}

/** Fills every text in a value. A text that is one template takes that value's type. */
export function fillDeep(setting: SettingName, value: unknown, scope: Scope): unknown {
  if (typeof value === "string") {
    const name = WHOLE_VALUE.exec(value)?.[1];
    return name ? lookUp(setting, name, scope) : fillText(setting, value, scope);
  }
  if (Array.isArray(value)) return value.map((item) => fillDeep(setting, item, scope));
  if (!isRecord(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [key, fillDeep(setting, item, scope)]),
  );
}

export function splitCommand(setting: SettingName, written: WrittenCommand): string[] {
  try {
    return typeof written === "string" ? split(written) : written.map(String);
  } catch (error) {
    throw new SettingError(
      setting,
      `${setting} has a command that cannot be split: ${describeError(error)}. Check its quotes.`,
    );
  }
}

/** Splits first and fills afterwards, so that a value stays one argument whatever it holds. */
export function fillCommand(setting: SettingName, written: WrittenCommand, scope: Scope): string[] {
  const command = splitCommand(setting, written);
  const isShellCode = shellCodeTest(command);
  return command.map((argument, index) => fillText(setting, argument, scope, isShellCode(index)));
}

/** A shell runs the argument after `-c`; ssh hands all of its arguments to a shell. */
function shellCodeTest(command: string[]): (index: number) => boolean {
  const find = (pattern: RegExp): number => command.findIndex((argument) => pattern.test(basename(argument)));
  const ssh = find(/^ssh$/);
  const shell = find(/^((ba|da|z|k|a|fi|t?c)?sh|su)$/);
  const flag = command.findIndex(
    (argument, index) => shell >= 0 && index > shell && /^-\w*c\w*$/.test(argument),
  );
  return (index) => (ssh >= 0 && index > ssh) || (flag >= 0 && index === flag + 1);
}
