import { BACKENDS } from "../backends/index.js";
import { armsSchema } from "../schema/arms-schema.js";
import { recordSchemas } from "../schema/json-schemas.js";
import { defaultText } from "../schema/setting.js";
import { meaningOf, SETTINGS, settingsWhere } from "../schema/settings.js";

export const BACKEND_NAMES = Object.keys(BACKENDS);

/** The text of each file in schemas/, by its name. */
export function schemaFiles(): Record<string, string> {
  const schemas = Object.entries({ ...recordSchemas(), arms: armsSchema(BACKEND_NAMES) });
  return Object.fromEntries(
    schemas.map(([name, schema]) => [`${name}.schema.json`, `${JSON.stringify(schema, null, 2)}\n`]),
  );
}

/** The text of docs/arms.md, with the rows of its tables of settings made anew. */
export function withSettingTables(page: string): string {
  return page.replace(/(^## (\w+) settings\n+\|.*\n\|.*\n)(?:\|.*\n)*/gm, (_table, head, title) => {
    const rows = settingsWhere(({ group }) => group === title.toLowerCase()).map((name) => {
      const label = `\`${name}\`${SETTINGS[name].sweeps ? " ↻" : ""}`;
      return `| ${label} | ${defaultText(SETTINGS[name]) ?? ""} | ${meaningOf(name, BACKEND_NAMES)} |\n`;
    });
    return head + rows.join("");
  });
}
