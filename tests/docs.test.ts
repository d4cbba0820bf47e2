import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { FINDINGS } from "../lib/judge/findings/table.js";
import { SETTING_NAMES } from "../lib/schema/settings.js";
import { coreFields } from "../lib/schema/stream-line.js";
import { withTables } from "../scripts/schemas.js";
import { ROOT } from "./helpers/cli.js";

const read = (path) => readFileSync(join(ROOT, path), "utf8");
const proseOf = (page) => read(page).replace(/^```.*?^```/gms, "");
const filesIn = (folder, pattern) =>
  readdirSync(join(ROOT, folder), { recursive: true, encoding: "utf8" })
    .filter((name) => pattern.test(name))
    .map((name) => join(folder, name));

/** As GitHub makes them from the headings. */
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-"),
  );

function leadsSomewhere(path, anchor) {
  return existsSync(join(ROOT, path)) && (!anchor || anchorsOf(path).includes(anchor));
}

test.each(["README.md", "CHANGELOG.md", ...filesIn("docs", /\.md$/)])(
  "every relative link in %s leads somewhere",
  (page) => {
    const broken = [...proseOf(page).matchAll(/\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)/g)].filter(
      ([, path, anchor]) => !leadsSomewhere(path ? join(dirname(page), path) : page, anchor),
    );
    expect(broken.map(([link]) => link)).toEqual([]);
  },
);

test("every page that the code or an example names exists", () => {
  const files = ["lib", "scripts", "arms", "examples"].flatMap((folder) => filesIn(folder, /\.\w+$/));
  const broken = files.flatMap((file) =>
    [...read(file).matchAll(/(docs\/[\w-]+\.md)(?:#([\w-]+))?/g)]
      .filter(([, path, anchor]) => !leadsSomewhere(path, anchor))
      .map(([name]) => `${file}: ${name}`),
  );
  expect(broken).toEqual([]);
});

test("docs/reference.md lists every setting and core field as it is; if not, run npm run schemas", () => {
  const page = read("docs/reference.md");
  expect(page).toBe(withTables(page));
  const names = [...SETTING_NAMES, ...Object.keys(coreFields)];
  expect(names.filter((name) => !page.includes(`\n|\`${name}\``))).toEqual([]);
});

test("docs/reference.md names every finding", () => {
  const page = read("docs/reference.md");
  expect(Object.keys(FINDINGS).filter((code) => !page.includes(`\`${code}\``))).toEqual([]);
});
