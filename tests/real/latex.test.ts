import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { beforeAll, expect, test } from "vitest";
import { report, summarize } from "../../lib/index.js";
import { figure } from "../../lib/util/words.js";
import { tempFolder } from "../helpers/cli.js";
import { studyLines } from "../helpers/study.js";
import { needDebianPrograms } from "./support/programs.js";

beforeAll(() =>
  needDebianPrograms(["pdflatex", "rsvg-convert", "pdftotext"], {
    pdflatex: "texlive-latex-recommended",
    "rsvg-convert": "librsvg2-bin",
    pdftotext: "poppler-utils",
  }),
);

// Names as long as real ones, with what LaTeX would take for commands.
const lines = studyLines({ concurrencies: [1, 16] }).map((line) => ({
  ...line,
  arm: `hf.co/bartowski/Meta-Llama-3.1-8B-Instruct_100%&#-${line.arm}`,
}));

test.each([
  [1, 3.33],
  [2, 7],
])("an export for %i column(s) compiles at %d inches, with every cell's values", async (columns, inches) => {
  const cwd = tempFolder();
  const { figures } = await report(lines, { figures: cwd, columns, captions: true });
  for (const { id, svg } of figures) {
    // Its text is set for the stated width, so it may not shrink much to fit.
    expect(Number(/viewBox="0 0 ([\d.]+)/.exec(svg)[1]) / inches, id).toBeLessThan(128);
    await execa("rsvg-convert", ["--format=pdf", `--output=${id}.pdf`, `${id}.svg`], { cwd });
  }
  const floats = figures.map(
    ({ id }) =>
      `\\sbox0{\\includegraphics{${id}.pdf}}\\typeout{WIDTH \\the\\wd0}` +
      `\\begin{figure}[p]\\input{${id}.caption.tex}\\end{figure}\\clearpage`,
  );
  const source = [
    "\\documentclass{article}\\usepackage[textwidth=7in,textheight=9in]{geometry}\\usepackage{booktabs,graphicx}",
    "\\begin{document}\\sloppy\\input{methods}\\input{table}\\clearpage",
    ...floats,
    "\\end{document}",
  ];
  writeFileSync(join(cwd, "paper.tex"), source.join("\n"));
  const { stdout } = await execa("pdflatex", ["-halt-on-error", "-interaction=nonstopmode", "paper"], {
    cwd,
  });
  const widths = [...stdout.matchAll(/WIDTH ([\d.]+)pt/g)].map(([, points]) => (points / 72.27).toFixed(2));
  expect(widths).toEqual(figures.map(() => inches.toFixed(2)));
  expect(readFileSync(join(cwd, "paper.log"), "utf8")).not.toMatch(/Float too large|Overfull.*in alignment/);

  const { stdout: text } = await execa("pdftotext", ["-layout", "paper.pdf", "-"], { cwd });
  const rows = text.split("\n").filter((row) => / \d+\/\d+ /.test(row));
  const { cells } = await summarize(lines);
  expect(rows).toHaveLength(cells.length);
  for (const [at, cell] of cells.entries())
    expect(rows[at].split(/\s+/)).toEqual(
      expect.arrayContaining([figure(cell.output_tok_s), figure(cell.ttft_ms.p50)]),
    );
  expect(text).toContain("We measured 36");
  expect(readdirSync(cwd).filter((name) => name.endsWith(".caption.tex"))).toHaveLength(figures.length);
});
