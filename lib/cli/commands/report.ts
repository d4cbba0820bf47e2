import type { ArgumentsCamelCase, Argv } from "yargs";
import { checkOptions, reportOn } from "../../api/report.js";
import { readAndAnalyze, STDIN } from "../../api/summarize.js";
import { FILES } from "../../schema/files.js";
import { UsageError } from "../../util/errors.js";
import { plural } from "../../util/text.js";
import { isFolder } from "../../util/text-file.js";
import { TERMS_FLAGS, termsIn } from "../analysis-flags.js";
import { EXIT, printNote, printResult, printWarning } from "../command.js";
import { TEXT_FLAG } from "../flags.js";

export function builder(yargs: Argv): Argv {
  return yargs
    .strict(false)
    .strictOptions()
    .usage(
      "$0 report PATH… [--out FILE.html] [--figures DIR]\n\nWrite one HTML page with the findings, charts, tables and " +
        "methods. It opens offline. Each path is a JSONL file, a run's folder, a folder of runs, or - for stdin.",
    )
    .options({
      out: {
        ...TEXT_FLAG,
        alias: "o",
        describe: `The page; - prints it (default: ${FILES.report} in the folder given, or here)`,
      },
      ...TERMS_FLAGS,
      figures: {
        ...TEXT_FLAG,
        describe: "A folder for each chart as SVG, CSV and Vega-Lite, with table.tex and methods.tex",
      },
      columns: {
        ...TEXT_FLAG,
        choices: ["1", "2"],
        describe: "Size the figures for one column of a paper, or for two",
      },
      captions: { type: "boolean", describe: "Leave the figures' titles and notes to caption files" },
      baseline: {
        ...TEXT_FLAG,
        describe: "The arm to compare with (default: the first, at its highest cap)",
      },
    })
    .example("$0 report out/my-run", `Write out/my-run/${FILES.report}`)
    .example(
      "$0 report out/my-run --figures figs --columns 1 --captions",
      "Also write the charts, for a paper",
    )
    .example("$0 report a.jsonl b.jsonl --out both.html", "Several results on one page");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const paths = args._.slice(1).map(String);
  const [first] = paths;
  if (first === undefined) {
    throw new UsageError("Name the results: a JSONL file, a run's folder, a folder of runs, or - for stdin.");
  }
  const { figures, baseline, columns, out: given } = args as Partial<Record<string, string>>;
  if (figures === undefined && (columns || args.captions))
    throw new UsageError(
      "--columns and --captions shape the files of --figures. Add it, as in --figures figs.",
    );
  const usual = paths.length === 1 && first !== STDIN && isFolder(first) ? first : FILES.report;
  const out = given === "-" ? undefined : (given ?? usual);
  const options = {
    out,
    figures,
    baseline,
    columns: columns ? (Number(columns) as 1 | 2) : undefined,
    captions: !!args.captions,
    ...termsIn(args),
    onWarning: printWarning,
  };
  checkOptions(options);
  const made = await reportOn(await readAndAnalyze(paths, options), options);
  if (made.path === null) await printResult(made.html);
  else printNote(`Wrote ${made.path}`);
  if (figures !== undefined)
    printNote(`Wrote ${plural(made.figures.length, "figure")}, table.tex and methods.tex to ${figures}`);
  return EXIT.done;
}
