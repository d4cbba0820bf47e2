// The simulator as a child process: node entry.js '{"port": 0, "options": {…}, "gpu_dir": "…"}'
import { describeError, UsageError } from "../util/errors.js";
import { serveUntilStopped } from "./serve.js";
import { startSimulator } from "./server.js";

try {
  const { port, options, gpu_dir } = JSON.parse(process.argv[2] ?? "{}");
  const simulator = await startSimulator(options, { port, gpuDir: gpu_dir ?? undefined });
  process.exitCode = await serveUntilStopped(simulator, (url) => process.stdout.write(`${url}\n`));
} catch (error) {
  process.stderr.write(`simulator: ${describeError(error)}\n`);
  process.exitCode = error instanceof UsageError ? 2 : 1;
}
