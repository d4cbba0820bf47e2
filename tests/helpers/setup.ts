import { afterAll, vi } from "vitest";

// Test files share their worker's process, so none may leave a stand-in for the next.
afterAll(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
  vi.unstubAllGlobals();
});
