import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { measureMissing, PAGES, setUp, withOutputs } from "./outputs.js";

const folder = mkdtempSync(join(tmpdir(), "streambench-docs-"));
try {
  setUp(folder);
  for (const path of PAGES) await measureMissing(readFileSync(path, "utf8"), folder);
  for (const path of PAGES) writeFileSync(path, await withOutputs(readFileSync(path, "utf8"), folder));
} finally {
  rmSync(folder, { recursive: true });
}
