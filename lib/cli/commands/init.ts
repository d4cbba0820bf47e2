import { writeFileSync } from "node:fs";
import { stringify } from "yaml";
import type { ArgumentsCamelCase, Argv } from "yargs";
import { discover, type FoundServer } from "../../api/discover.js";
import { describeError, errorCode, UsageError } from "../../util/errors.js";
import { printable } from "../../util/terminal.js";
import { EXIT, printNote } from "../command.js";

const MAX_OTHERS_NAMED = 10;

export function builder(yargs: Argv): Argv {
  return yargs
    .usage(
      "$0 init [FILE]\n\nLook for servers on this machine's usual ports, and write an arms file for them.",
    )
    .positional("file", { type: "string", default: "arms.yaml", describe: "The file to write" })
    .option("url", { type: "string", array: true, nargs: 1, describe: "Look here instead; may be repeated" })
    .example("$0 init && $0 run arms.yaml", "From nothing to figures");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const file = String(args.file);
  const { urls, found } = await discover(args.url as string[] | undefined);
  const usable = found.filter(({ models }) => models.length > 0);
  try {
    writeFileSync(file, armsFile(usable), { flag: "wx" });
  } catch (error) {
    const reason = errorCode(error) === "EEXIST" ? "it already exists" : describeError(error);
    throw new UsageError(`Cannot write ${file}: ${reason}. Name another file: streambench init other.yaml`);
  }
  for (const { backend, url, models } of found)
    printNote(`Found ${backend} at ${url}, ${models[0] ? `with ${models[0]}` : "but no model on it"}.`);
  if (usable.length === 0) {
    printNote(`No server with a model answers at ${urls.join(", ")}.`);
    printNote("The file uses the simulator.");
  }
  printNote(`Wrote ${file}. Next: streambench run ${file}`);
  return EXIT.done;
}

function armsFile(servers: FoundServer[]): string {
  const arms = servers.map(({ backend, url, models: [model, ...others] }, at) => {
    const isSecondOfItsKind = servers.findIndex((server) => server.backend === backend) < at;
    const arm = isSecondOfItsKind ? `${backend}-${new URL(url).port}-{model}` : undefined;
    const note =
      others.length > 0 ? `  # It also has ${printable(others.slice(0, MAX_OTHERS_NAMED).join(", "))}\n` : "";
    return stringify([{ arm, backend, url, model }]) + note;
  });
  return [
    "# A list sweeps a setting. `streambench run --help` lists them all.",
    "concurrency: [1, 4]",
    "prompt_length: 256",
    "max_tokens: 128",
    "repeats: 5",
    "# power_cap_w: auto # five caps, from the card's least to its default",
    "arms:",
    (arms.join("") || "- backend: sim\n").replace(/^(?=.)/gm, "  "),
  ].join("\n");
}
