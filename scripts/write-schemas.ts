import { readFileSync, writeFileSync } from "node:fs";
import { schemaFiles, withSettingTables } from "./schemas.js";

for (const [name, text] of Object.entries(schemaFiles())) {
  writeFileSync(new URL(`../schemas/${name}`, import.meta.url), text);
}
const page = new URL("../docs/arms.md", import.meta.url);
writeFileSync(page, withSettingTables(readFileSync(page, "utf8")));
