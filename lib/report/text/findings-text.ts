import type { Finding } from "../../analysis/findings/finding.js";
import { type Paint, wrap } from "../../util/terminal.js";
import { escapeMarkdown } from "./markdown.js";

export function findingLines(findings: Finding[], paint: Paint): string[] {
  if (findings.length === 0) return [];
  const indent = " ".repeat(String(findings.length).length + 4);
  return [
    paint("bold", "Findings"),
    ...findings.flatMap(({ code, evidence, remedy }, index) => [
      `${`${index + 1}. `.padStart(indent.length)}${paint("yellow", code)}`,
      ...wrap(evidence, indent),
      ...wrap(remedy, `${indent}  `, `${indent}→ `),
    ]),
  ];
}

export function findingsMarkdown(findings: Finding[]): string[] {
  if (findings.length === 0) return [];
  const items = findings.map(
    ({ code, message }, index) => `${index + 1}. \`${code}\`: ${escapeMarkdown(message)}`,
  );
  return ["**Findings**", items.join("\n")];
}
