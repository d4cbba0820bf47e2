import { DRAFT, type JsonSchema, jsonSchemaOf } from "./json-schemas.js";
import { helpOf, SETTING_NAMES, SETTINGS, type SettingName, settingsWhere } from "./settings.js";
import { names, watts, words } from "./values.js";

const NULL = { type: "null" };
const pointerTo = (name: string) => ({ $ref: `#/definitions/${name}` });

/** The schema of an arms file, for editors. It knows each setting alone; the rules between them are the plan's. */
export function armsSchema(backends: string[]): JsonSchema {
  const level = (settings: SettingName[]) => ({
    type: "object",
    properties: {
      $schema: { type: "string", description: "Where an editor finds this schema" },
      ...Object.fromEntries(settings.map((name) => [name, pointerTo(name)])),
      arms: {
        description: "Arms, or further levels. The settings beside this list are their defaults",
        type: "array",
        minItems: 1,
        items: pointerTo("level"),
      },
    },
    additionalProperties: false,
  });
  return {
    $schema: DRAFT,
    title: "A streambench arms file",
    ...level(SETTING_NAMES),
    definitions: {
      level: level(settingsWhere(({ runWide }) => !runWide)),
      ...Object.fromEntries(SETTING_NAMES.map((name) => [name, settingSchema(name, backends)])),
    },
  };
}

function settingSchema(name: SettingName, backends: string[]): JsonSchema {
  const { schema, sweeps } = SETTINGS[name];
  const help = helpOf(name, backends);
  const one = [
    ...(name === "backend" ? [{ enum: backends }] : [jsonSchemaOf(schema), ...shorthandsOf(name)]),
    NULL,
  ];
  if (!sweeps) return { description: help, anyOf: one };
  const list = { type: "array", minItems: 1, uniqueItems: true, items: { anyOf: one } };
  return { description: `${help}. A list sweeps it`, anyOf: [...one, list] };
}

/** The usual other ways to write a value, which an editor should not underline. */
function shorthandsOf(name: SettingName): JsonSchema[] {
  const { schema } = SETTINGS[name];
  const item = { anyOf: [{ type: "string" }, { type: "integer" }] };
  if (schema === names.schema) return [item, { type: "array", minItems: 1, items: item }];
  if (schema === words.schema) return [{ type: "number" }];
  if (schema === watts.schema) return [{ type: "string", pattern: "^\\d+(\\.\\d+)? ?[Ww]$" }];
  return name === "server" ? [{ type: "string" }] : [];
}
