import { defineConfig } from "vitest/config";

/** Long, but nothing that they assert depends on having the cores to themselves. */
const PARALLEL = ["tests/real/{conclusions,experiments,fidelity,install,kills,statistics}.test.ts"];

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          name: "unit",
          include: ["tests/**/*.test.ts"],
          exclude: ["tests/real/**"],
          // Most of these tests wait on servers and clocks, so one more than the cores still pays.
          maxWorkers: 3,
          // A worker loads lib/ and the SDKs once, not for each file. So no test may use vi.mock.
          isolate: false,
          setupFiles: ["tests/helpers/setup.ts"],
          // Reading extra certificates triples the start of each Node process, and these tests stay on loopback.
          env: { NODE_EXTRA_CA_CERTS: "" },
          testTimeout: 120_000,
          hookTimeout: 60_000,
        },
      },
      {
        test: {
          name: "real",
          include: ["tests/real/**/*.test.ts"],
          exclude: PARALLEL,
          // Real servers compete for cores, which would change what the tests observe.
          fileParallelism: false,
          testTimeout: 300_000,
          hookTimeout: 600_000,
        },
      },
      {
        test: {
          name: "parallel",
          include: PARALLEL,
          maxWorkers: 3,
          testTimeout: 600_000,
          hookTimeout: 600_000,
        },
      },
    ],
  },
});
