import type { ArgumentsCamelCase, Argv } from "yargs";
import { report } from "../../api/report.js";
import { STDIN } from "../../api/summarize.js";
import { FILES } from "../../schema/files.js";
import { UsageError } from "../../util/errors.js";
import { plural } from "../../util/text.js";
import { isFolder } from "../../util/text-file.js";
import { parseSlo, SLO_FLAG } from "../analysis-flags.js";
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
      slo: SLO_FLAG,
      figures: { ...TEXT_FLAG, describe: "A folder for each chart as SVG, CSV and Vega-Lite" },
      baseline: {
        ...TEXT_FLAG,
        describe: "The arm to compare with (default: the first, at its highest cap)",
      },
    })
    .example("$0 report out/my-run", `Write out/my-run/${FILES.report}`)
    .example("$0 report out/my-run --figures paper/figs", "Also write the charts, for a paper")
    .example("$0 report a.jsonl b.jsonl --out both.html", "Several results on one page");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const paths = args._.slice(1).map(String);
  const [first] = paths;
  if (first === undefined) {
    throw new UsageError("Name the results: a JSONL file, a run's folder, a folder of runs, or - for stdin.");
  }
  const { figures, baseline, out: given } = args as Partial<Record<string, string>>;
  const usual = paths.length === 1 && first !== STDIN && isFolder(first) ? first : FILES.report;
  const out = given === "-" ? undefined : (given ?? usual);
  const made = await report(paths, {
    out,
    figures,
    baseline,
    slo: parseSlo(args.slo),
    onWarning: printWarning,
  });
  if (made.path === null) await printResult(made.html);
  else printNote(`Wrote ${made.path}`);
  if (figures !== undefined) printNote(`Wrote ${plural(made.figures.length, "figure")} to ${figures}`);
  return EXIT.done;
}
