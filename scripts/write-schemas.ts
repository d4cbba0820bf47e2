import { readFileSync, writeFileSync } from "node:fs";
import { schemaFiles, withTables } from "./schemas.js";

for (const [name, text] of Object.entries(schemaFiles())) {
  writeFileSync(new URL(`../schemas/${name}`, import.meta.url), text);
}
const page = new URL("../docs/reference.md", import.meta.url);
writeFileSync(page, withTables(readFileSync(page, "utf8")));
