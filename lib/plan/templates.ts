import { basename } from "node:path";
import { split } from "shlex";
import type { SettingName } from "../schema/settings.js";
import type { Scalar } from "../schema/stream-line.js";
import { describeError } from "../util/errors.js";
import { suggest } from "../util/spelling.js";
import { isRecord } from "../util/text.js";
import { SettingError } from "./cell.js";

export type Scope = Map<string, Scalar>;
type WrittenCommand = string | (string | number)[];

// In order: a shell's ${X}, which stays; the escape {{x}}; a name.
const TEMPLATE = /\$\{[^}]*\}|\{(\{[A-Za-z_]\w*\})\}|\{([A-Za-z_]\w*)\}/g;
const WHOLE_VALUE = /^\{([A-Za-z_]\w*)\}$/;

const ACTS_IN_A_SHELL = /[^\w@%+=:,./-]/;
/** Ends a string or a command, or starts another, in a shell or a script. A space or an accent does not. */
const BREAKS_OUT = /[;&|$`<>()\\'"\n\r]/;
const SHELL = /^((ba|da|z|k|a|fi|t?c)?sh|su)$/;
const CODE_FLAG = /^(-(?=[a-z]{1,5}$)\w*c\w*|-\w?[eE]|--?([\w-]+-)?([cC]ommand|cmd|eval|exec|execute))$/;
/** These join plain arguments into a line for a shell, which nothing in a command's shape shows. */
const JOINER = / (ssh|watch|sudo( -[CDghpRTu] \S+| -\S+)* (-[a-zA-Z]*[is]|--login|--shell)) /;
/** JSON, or a header. */
const DATA = /^(\{\s*"|[\w-]+: )/;

function lookUp(setting: SettingName, name: string, scope: Scope): Scalar {
  const value = scope.get(name);
  if (value !== undefined) return value;
  const hint = suggest(name, [...scope.keys()]);
  throw new SettingError(
    setting,
    `${setting} uses {${name}}, which is no setting or var that it can use. ${hint} For plain braces, write {{${name}}}.`,
  );
}

export function fillText(setting: SettingName, text: string, scope: Scope, refused?: RegExp): string {
  return text.replace(TEMPLATE, (match, escaped: string | undefined, name: string | undefined) => {
    if (name === undefined) return escaped ?? match;
    const value = lookUp(setting, name, scope) ?? (setting === "arm" ? "default" : null);
    if (value === null) {
      throw new SettingError(
        setting,
        `${setting} uses {${name}}, which is not set for this arm. Set ${name}.`,
      );
    }
    if (refused?.test(String(value))) {
      throw new SettingError(
        setting,
        `${setting} may hand {${name}} to a shell as code, and its value has characters that a shell acts on. ` +
          `Pass it as an argument of its own: sh -c 'echo "$1"' sh {${name}}`,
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
  return command.map((argument, at) =>
    fillText(setting, argument, scope, refusedIn(argument, command.slice(0, at))),
  );
}

/**
 * What a value in this argument must not hold. Any program may run an argument, so its shape decides: it has
 * several words, or it belongs to a flag such as `-c`. One sign alone may be a message, or a path with a space.
 */
function refusedIn(argument: string, before: string[]): RegExp | undefined {
  const programs = before.map((word) => basename(word));
  if (JOINER.test(` ${programs.join(" ")} `)) return ACTS_IN_A_SHELL;
  const literal = argument.replace(TEMPLATE, "");
  const isPhrase = (/\s/.test(literal) || BREAKS_OUT.test(literal)) && !DATA.test(literal);
  const isFlagged = followsCodeFlag(argument, before);
  if (isFlagged && (isPhrase || programs.some((name) => SHELL.test(name)))) return ACTS_IN_A_SHELL;
  return isPhrase || isFlagged ? BREAKS_OUT : undefined;
}

function followsCodeFlag(argument: string, before: string[]): boolean {
  // `--command=…` and `-c…` carry their own flag.
  const own = /^(--[\w-]+(?==)|-[a-z]+(?=\{))/.exec(argument)?.[0];
  if (own) return CODE_FLAG.test(own);
  // More options may stand between the flag and its code, as in `-c -o pipefail --`.
  const operand = before.findLastIndex(
    (word, at) => !/^[-+]/.test(word) && !/^[-+]\w*[oO]$/.test(before[at - 1] ?? ""),
  );
  const flags = before.slice(operand + 1).filter((word) => CODE_FLAG.test(word));
  // Docker's `-e NAME=…` sets a variable.
  return flags.some((flag) => flag !== "-e" || !/^[A-Z_][A-Z\d_]*=/.test(argument));
}
