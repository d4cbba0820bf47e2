import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { freePort } from "../lib/host/ports.js";
import { dryRun, status } from "../lib/index.js";
import { PAGES, setUp, withOutputs } from "../scripts/outputs.js";
import { BIN, ROOT, tempFolder } from "./helpers/cli.js";
import { simulator } from "./helpers/runs.js";

const read = (page) => readFileSync(join(ROOT, page), "utf8");
const blocksIn = (page, language) =>
  [...read(page).matchAll(new RegExp(`^\`\`\`${language}\\b.*\\n([^]*?)^\`\`\``, "gm"))].map(
    ([, code]) => code,
  );

/** A clone with the runs and files that the docs name. */
function clone() {
  const cwd = tempFolder();
  setUp(cwd);
  const write = (name, text) => writeFileSync(join(cwd, name), text);
  const brief = { repeats: 3, max_repeats: 4, warmup: 0, probe: false, prompt: "Hello", max_tokens: 8 };
  write(
    "arms.yaml",
    stringify({ backend: "sim", sim: { ttft_ms: 0 }, quantization: ["q4_K_M", "q8_0"], ...brief }),
  );
  for (const name of ["questions.jsonl", "bfcl.json"]) write(name, '{"question":"Why?"}\n');
  mkdirSync(join(cwd, "traces"));
  write("traces/a.jsonl", '{"session_id":"a","round_index":0,"input_tokens_total":99,"output_tokens":9}\n');
  copyFileSync(join(ROOT, "tests/fixtures/peers/vllm-appended.json"), join(cwd, "vllm-1.json"));
  return cwd;
}

test.each(PAGES.filter((page) => /^```(console|\w+ file=)/m.test(read(page))))(
  "the outputs in %s are today's; if not, run npm run docs",
  async (page) => expect(read(page)).toBe(await withOutputs(read(page), clone())),
);

test("each arms file in the docs is planned", async () => {
  const path = join(clone(), "page.yaml");
  const rest = { backend: "vllm", model: "m" };
  for (const code of PAGES.flatMap((page) => blocksIn(page, "yaml"))) {
    const given = parse(code);
    writeFileSync(path, stringify({ ...(!given.arms && rest), ...given }));
    const steps = (await dryRun(path)).join("\n");
    expect(steps, code).toMatch(/^round +1: /m);
    expect(steps, code).not.toContain(" 0 streams");
  }
});

// The recorder is stopped once it speaks, as nobody presses Ctrl-C.
const SHIM = `#!/bin/bash
case $1 in
  run) set -- "$@" --no-report ;;
  init) rm arms.yaml ;;
  record)
    coproc { exec "$NODE" "$BIN" "$@" 2>&1; }
    read -r said <&"$COPROC"; kill "$COPROC_PID"; wait
    [[ $said == Listening* ]] || { echo "$said" >&2; exit 1; }; exit ;;
esac
exec "$NODE" "$BIN" "$@"
`;

// A run whose output is shown resumes the kept one, which is refused unless the command still plans the same.
const scriptsIn = (page) => [
  ...blocksIn(page, "sh").filter((code) => /^(nohup )?streambench /m.test(code)),
  ...blocksIn(page, "console").flatMap((code) => /^\$ (streambench (?:run|record) .*)/.exec(code)?.[1] ?? []),
];

/** The script with our simulator as each server, on ports of our own, and without its long waits. */
const adapted = (script, url, port) =>
  script
    .replace(/(--port |127\.0\.0\.1:)80[09]0/g, `$1${port}`)
    .replace("127.0.0.1:8080", url)
    .replace(/--backend (?!sim|\w+ --set sim)\w+|init \S+/g, `$& --url ${url}`)
    .replace("out/smollm2", "out/new")
    .replace("--duration-s 900", "--duration-s 1 --repeats 1")
    .replace(/^(nohup .*) &$/m, "$1")
    .replace(/ \| jq .*/, "");

test.each(PAGES.filter((page) => scriptsIn(page).length > 0))("the commands of %s run", async (page) => {
  const [cwd, { url }] = [clone(), await simulator()];
  mkdirSync(join(cwd, "bin"));
  writeFileSync(join(cwd, "bin/streambench"), SHIM, { mode: 0o755 });
  const env = {
    PATH: `${cwd}/bin:${process.env.PATH}`,
    NODE: process.execPath,
    BIN,
    XDG_STATE_HOME: join(cwd, "state"),
  };
  for (const script of scriptsIn(page)) {
    // What a script has left in the background ends with it.
    const code = `trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n${adapted(script, url, await freePort())}`;
    const { exitCode, stderr } = await execa("bash", ["-ec", code], { cwd, env, reject: false });
    // A gate may find a difference by chance.
    expect(exitCode, `${script}\n${stderr}`).toBeLessThanOrEqual(Number(script.includes("--fail-on")));
  }
});

test("each npm command in the docs is one of our scripts", () => {
  const { scripts } = JSON.parse(read("package.json"));
  const named = PAGES.flatMap((page) =>
    [...read(page).matchAll(/npm run ([\w:]+)/g)].map(([, name]) => name),
  );
  expect(Object.keys(scripts)).toEqual(expect.arrayContaining(named));
});

test("status counts the rounds of a run whose files are compressed", async () => {
  const { runs } = await status(join(ROOT, "tests/fixtures/manual/quants"));
  expect(runs).toMatchObject([{ rounds_done: 16, rounds_planned: 16 }]);
});
