import { createInterface } from "node:readline";
import { execa, type Options, type ResultPromise } from "execa";
import { join as joinCommand } from "shlex";
import { sleep, within } from "../../util/wait.js";
import { type CommandResult, exitText } from "../command.js";
import type { RunSmi, SmiCommands } from "../gpu/nvidia-smi.js";
import { isOverSsh, remoteCommandStart } from "../gpu/rights.js";
import { workingFolder } from "../working-folder.js";

const QUERY_TIMEOUT_S = 3;
const CONNECT_TIMEOUT_S = 20;
const END_MARK = "streambench-end";

/** One query at a time. `nvidia-smi -lms` is no use: it buffers its rows in a pipe, and outlives its reader. */
export function transportFor({ query }: SmiCommands): RunSmi {
  const split = isOverSsh(query) ? remoteCommandStart(query) : query.length;
  if (split < query.length) {
    const shell = new RemoteShell(query.slice(0, split));
    // ssh itself joins its arguments with spaces.
    return (args) => shell.run(`${query.slice(split).join(" ")} ${joinCommand(args)}`);
  }
  return async (args) => {
    const subprocess = start([...query, ...args], { stdin: "ignore", all: true });
    const result = await within(QUERY_TIMEOUT_S, subprocess);
    const failure = result?.failed ? exitText({ exitCode: 127, ...result }) : null;
    if (result) return { output: String(result.all ?? ""), failure };
    subprocess.kill("SIGKILL");
    return timedOut(QUERY_TIMEOUT_S);
  };
}

export const start = ([program = "", ...args]: string[], options: Options): ResultPromise =>
  execa(program, args, { ...options, cwd: workingFolder(), reject: false }) as ResultPromise;

const timedOut = (seconds: number): CommandResult => ({
  output: "",
  failure: `did not answer within ${seconds} s`,
});

/** A shell at the far end of one lasting ssh connection, which is opened again if it breaks. */
class RemoteShell {
  private session: { subprocess: ResultPromise; lines: AsyncIterator<string> } | undefined;

  constructor(private readonly ssh: string[]) {}

  async run(command: string): Promise<CommandResult> {
    const timeoutS = this.session ? QUERY_TIMEOUT_S : CONNECT_TIMEOUT_S;
    const { subprocess, lines } = this.session ?? this.connect();
    subprocess.stdin?.write(`${command} </dev/null 2>&1; echo "${END_MARK} $?"\n`);
    const outcome = await within(timeoutS, readResult(lines));
    if (outcome) return outcome;
    subprocess.kill("SIGKILL");
    this.session = undefined;
    // A host that refuses must not be asked ten times a second.
    await sleep(1);
    return outcome === null ? { output: "", failure: "lost its ssh connection" } : timedOut(timeoutS);
  }

  private connect(): NonNullable<RemoteShell["session"]> {
    const subprocess = start([...this.ssh, "sh"], { stderr: "ignore", buffer: false });
    const lines = createInterface({ input: subprocess.stdout as NodeJS.ReadableStream });
    this.session = { subprocess, lines: lines[Symbol.asyncIterator]() };
    return this.session;
  }
}

async function readResult(lines: AsyncIterator<string>): Promise<CommandResult | null> {
  let output = "";
  for (let line = await lines.next(); !line.done; line = await lines.next()) {
    const [text, code] = line.value.split(`${END_MARK} `);
    output += `${text}\n`;
    if (code !== undefined)
      return { output: output.trim(), failure: Number(code) ? exitText({ exitCode: Number(code) }) : null };
  }
  return null;
}
