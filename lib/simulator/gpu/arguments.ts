/** Ends the command with a message, which nvidia-smi prints on stdout, and an exit code. */
export class SmiError extends Error {
  constructor(
    readonly exitCode: number,
    message: string,
  ) {
    super(message);
  }
}

export const SMI_EXIT = { badArgument: 2, noPermission: 4, notFound: 6, noDriver: 9 };

// Single-dash names such as -pl are beyond the usual parsers, and this script may load no package.
const SHORT_NAMES = new Map([
  ["-i", "--id"],
  ["-L", "--list-gpus"],
  ["-pl", "--power-limit"],
  ["-lgc", "--lock-gpu-clocks"],
  ["-rgc", "--reset-gpu-clocks"],
  ["-pm", "--persistence-mode"],
  ["-eow", "--error-on-warning"],
  ["-l", "--loop"],
  ["-lms", "--loop-ms"],
  ["-h", "--help"],
]);
const SWITCHES = ["--list-gpus", "--reset-gpu-clocks", "--error-on-warning", "--help", "--version"] as const;
const VALUED = [
  "--id",
  "--power-limit",
  "--lock-gpu-clocks",
  "--persistence-mode",
  "--loop",
  "--loop-ms",
  "--query-gpu",
  "--query-compute-apps",
  "--format",
] as const;

export type SmiArguments = Partial<Record<(typeof SWITCHES | typeof VALUED)[number], string>>;

export const USAGE = `Simulated nvidia-smi. Options: ${[...VALUED, ...SWITCHES].join(" ")}`;

export const misuse = (fault = "Invalid combination of input arguments"): SmiError =>
  new SmiError(SMI_EXIT.badArgument, `${fault}. Please run 'nvidia-smi -h' for help.`);

export function parseArguments(argv: string[]): SmiArguments {
  const parsed: Record<string, string | undefined> = {};
  const rest = [...argv];
  for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
    const [given = "", inline] = word.split(/=(.*)/s);
    const name = SHORT_NAMES.get(given) ?? given;
    const isSwitch = SWITCHES.some((known) => known === name);
    if (!isSwitch && !VALUED.some((known) => known === name)) throw misuse();
    parsed[name] = isSwitch ? "" : (inline ?? rest.shift());
    if (parsed[name] === undefined) throw misuse(`Missing value for ${given} argument`);
  }
  return parsed;
}
