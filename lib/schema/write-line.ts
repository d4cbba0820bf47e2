/** One JSONL line, in which the named fields always have a decimal point. */
export function formatLine(line: object, floats: Set<string>): string {
  let text = "";
  for (const [name, value] of Object.entries(line)) {
    const json = JSON.stringify(value) ?? "null";
    const isFloat = typeof value === "number" && floats.has(name);
    text += `,"${name}":${isFloat && json !== "null" && !json.includes(".") ? json.replace(/e|$/, ".0$&") : json}`;
  }
  return `{${text.slice(1)}}\n`;
}
