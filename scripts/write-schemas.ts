import { writeFileSync } from "node:fs";
import { schemaFiles } from "../lib/api/schemas.js";

for (const [name, text] of Object.entries(schemaFiles())) {
  writeFileSync(new URL(`../schemas/${name}`, import.meta.url), text);
}
