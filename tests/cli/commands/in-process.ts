import { vi } from "vitest";
import { main } from "../../../lib/cli/main.js";

/** Runs a command that only reads files in this process, which costs a small part of starting one. */
export async function inProcess(args) {
  const said = { stdout: "", stderr: "" };
  const spies = Object.keys(said).map((name) =>
    vi.spyOn(process[name], "write").mockImplementation((text, done) => {
      said[name] += text;
      done?.();
      return true;
    }),
  );
  const listeners = process.stdout.listeners("error");
  try {
    const exitCode = await main(args);
    return { exitCode, stdout: said.stdout.trimEnd(), stderr: said.stderr.trimEnd() };
  } finally {
    for (const spy of spies) spy.mockRestore();
    for (const added of process.stdout.listeners("error"))
      if (!listeners.includes(added)) process.stdout.off("error", added);
  }
}
