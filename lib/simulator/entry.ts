// The simulator as a child process: node entry.js '{"port": 0, "options": {…}, "gpu_dir": "…"}'
// With "gpu_only": true it sets up the simulated GPU in gpu_dir, and ends. With "tls": {key, cert} it speaks HTTPS.
import { describeError, UsageError } from "../util/errors.js";
import { createSimulatedGpu } from "./gpu-state.js";
import { serveUntilStopped, startSimulator } from "./server.js";

try {
  const { port, options, gpu_dir, gpu_only, tls } = JSON.parse(process.argv[2] ?? "{}");
  if (gpu_only) await createSimulatedGpu(gpu_dir, options.gpu);
  else {
    const simulator = await startSimulator(options, { port, gpuDir: gpu_dir ?? undefined, tls });
    process.exitCode = await serveUntilStopped(simulator, (url) => process.stdout.write(`${url}\n`));
  }
} catch (error) {
  process.stderr.write(`simulator: ${describeError(error)}\n`);
  process.exitCode = error instanceof UsageError ? 2 : 1;
}
