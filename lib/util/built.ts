import { createRequire } from "node:module";

/** Where the build put a file, named by its path below `lib/`. That holds too when this code runs from its source. */
export const builtPath = (path: string): string =>
  createRequire(import.meta.url).resolve(`#built/lib/${path}`);
