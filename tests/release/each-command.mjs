// Usage: node each-command.mjs BIN COMMANDS_JSON. Prints each command's exit code after its output, between NULs.
import { pathToFileURL } from "node:url";

const [node, , bin, commands] = process.argv;
for (const [index, args] of JSON.parse(commands).entries()) {
  process.argv = [node, bin, ...args];
  process.exitCode = 0;
  // The query makes Node run the entry again, while all that it imports stays loaded.
  await import(`${pathToFileURL(bin)}?${index}`);
  process.stdout.write(`\0${process.exitCode}\0`);
}
