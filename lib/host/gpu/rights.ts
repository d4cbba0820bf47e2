import { existsSync } from "node:fs";
import { userInfo } from "node:os";
import { basename, delimiter, join } from "node:path";
import { unlessThrown } from "../../util/errors.js";

/** ssh's options that take a value. */
const TAKES_VALUE = /^-[A-Za-z46]*[BbcDEeFIiJLlmOoPpQRSWw]$/;
/** With -k, sudo ignores a ticket, which would expire in mid-run. */
const SUDO = ["sudo", "-n", "-k"];

export const isOverSsh = ([program]: string[]): boolean => basename(program ?? "") === "ssh";
export const lacksRights = (message: string): boolean =>
  /permission|password|not allowed|sudo:/i.test(message);

const pastOptions = (argv: string[], at: number): number =>
  argv[at]?.startsWith("-") ? pastOptions(argv, at + (TAKES_VALUE.test(argv[at]) ? 2 : 1)) : at;

// Options may also follow the host.
export const remoteCommandStart = (argv: string[]): number => pastOptions(argv, pastOptions(argv, 1) + 1);

/** A command as what reaches the GPU's machine, the sudo there, and the program. */
function partsOf(argv: string[]): { reach: string[]; sudo: string[]; program: string[] } {
  const reach = argv.slice(0, isOverSsh(argv) ? remoteCommandStart(argv) : 0);
  const rest = argv.slice(reach.length);
  // ssh joins its arguments with spaces, so one may hold several words.
  const words = reach.length > 0 ? rest.flatMap((word) => word.split(" ")) : rest;
  const at = words[0] === "sudo" ? words.findIndex((word, place) => place > 0 && !/^-[nk]+$/.test(word)) : 0;
  const isPlain = at > 0 && basename(words[at] as string) === "nvidia-smi";
  return isPlain
    ? { reach, sudo: words.slice(0, at), program: words.slice(at) }
    : { reach, sudo: [], program: rest };
}

/** Reading needs no rights, and a sudoers line for it would have to allow any argument. */
export function withoutSudo(argv: string[]): string[] {
  const { reach, program } = partsOf(argv);
  return [...reach, ...program];
}

export function withSudo(argv: string[]): string[] {
  const { reach, program } = partsOf(argv);
  return [...reach, ...SUDO, ...program];
}

/** What to do when the command `set` may not make these changes, each a list of arguments. */
export function rightsRemedy(set: string[], changes: string[][]): string {
  const { reach, sudo, program } = partsOf(set);
  const [name = "nvidia-smi"] = program;
  const host = reach[pastOptions(reach, 1)];
  const login = host?.includes("@") ? host.split("@")[0] : reach[reach.indexOf("-l") + 1 || -1];
  // A container's user may have no name.
  const user = login ?? unlessThrown(userInfo)?.username ?? `#${process.getuid?.()}`;
  const cap = changes.find((args) => args.includes("-pl"));
  const byHand = cap
    ? `\nOr have one cap a run set by hand, which is then checked and recorded: sudo nvidia-smi ${cap.join(" ")}`
    : "";
  if (host ? login === "root" : process.getuid?.() === 0)
    return `The driver refuses even root, as in a container or under WSL. Run on the host itself.${byHand}`;
  const onPath = host
    ? []
    : (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "nvidia-smi"));
  const path = /^\/.*\/nvidia-smi$/.test(name) ? name : (onPath.find(existsSync) ?? "/usr/bin/nvidia-smi");
  // With its arguments, as nvidia-smi -f writes to any file.
  const lines = changes.map(
    (args) => `  ${user} ALL=(root) NOPASSWD: ${path} ${args.join(" ").replaceAll(",", "\\,")}\n`,
  );
  return (
    `A sweep needs a right that lasts, as a sudo ticket expires. Add these lines with sudo visudo${host ? ` on ${host}` : ""}:\n` +
    `${lines.join("")}${sudo.length > 0 ? "They allow just this plan's changes." : "Then put sudo -n before the command in nvidia_smi."}${byHand}`
  );
}
