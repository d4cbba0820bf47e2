// Bundles the script that every report carries: the code of its charts, with Vega and the licences of both.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build, type Plugin } from "esbuild";
import * as names from "../lib/schema/names.js";
import { groupBy, unique } from "../lib/util/collections.js";

/** Keeps out what the charts import without using: Node's modules, and the schemas with their library. */
const lean: Plugin = {
  name: "lean",
  setup({ onResolve, onLoad, resolve }) {
    onResolve({ filter: /^node:/ }, () => ({ external: true, sideEffects: false }));
    onResolve(
      { filter: /^\.|^(picocolors|wrap-ansi)$/ },
      async ({ path, importer, kind, resolveDir, pluginData }) => {
        if (pluginData || importer.includes("node_modules") || kind === "entry-point") return undefined;
        return {
          ...(await resolve(path, { importer, kind, resolveDir, pluginData: true })),
          sideEffects: false,
        };
      },
    );
    onLoad({ filter: /schema.names\.ts$/ }, () => ({
      contents: JSON.stringify(names),
      loader: "json",
    }));
  },
};

const { outputFiles, metafile } = await build({
  entryPoints: ["lib/show/html/browser/main.ts"],
  bundle: true,
  minify: true,
  write: false,
  metafile: true,
  legalComments: "none",
  format: "esm",
  target: "es2022",
  plugins: [lean],
});

const { inputs, imports } = Object.values(metafile.outputs)[0] as (typeof metafile.outputs)[string];
if (imports.length > 0) throw new Error(`The page's script uses ${imports.map(({ path }) => path)}.`);

const packages = unique(
  Object.entries(inputs).flatMap(([path, { bytesInOutput }]) =>
    bytesInOutput > 0 ? (/^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []) : [],
  ),
);
if (packages.includes("node_modules/zod"))
  throw new Error("The page's script holds a schema. Use schema/names.ts.");
const licenceOf = (folder: string): string =>
  readdirSync(folder)
    .filter((name) => /^licen[cs]e/i.test(name))
    .map((name) => readFileSync(join(folder, name), "utf8").replace(/\s+/g, " ").trim())
    .join(" ");
const notices = groupBy([".", ...packages], licenceOf).map(
  (alike) =>
    `${alike.map((folder) => (folder === "." ? "streambench" : folder.split("node_modules/").at(-1))).join(", ")}: ${licenceOf(alike[0])}`,
);
writeFileSync(
  new URL("../lib/show/html/page-script.js", import.meta.url),
  `${outputFiles[0]?.text}/*\n${notices.join("\n\n").replaceAll("*/", "* /")}\n*/\n`,
);
