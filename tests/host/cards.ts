import { randomBytes } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { tempFolder } from "../helpers/cli.js";
import { mockServer, WHOLE_STREAM } from "../helpers/mock-server.js";

export function script(path, body) {
  writeFileSync(path, `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  return path;
}

/**
 * Cards behind an nvidia-smi in sh, which starts fifty times faster than the simulator's. They start at 333 W,
 * which is not their default. `first` is shell code that runs before each call, and `fields` has other values for some.
 */
export function shellCards({ count = 1, first = "", fields = {} } = {}) {
  const folder = tempFolder();
  const indices = [...Array(count).keys()];
  const uuid = `GPU-simulated-${randomBytes(4).toString("hex")}`;
  for (const index of indices) writeFileSync(join(folder, `limit-${index}`), "333\n");
  const nvidia_smi = script(
    join(folder, "nvidia-smi"),
    `dir=${folder}
${first}
cards="${indices.join(" ")}"
if [ "$1" = -i ]; then case $2 in ${uuid}-*) cards=\${2##*-};; *) exit 6;; esac; shift 2; fi
for card in $cards; do
  case $1 in
    -pl) echo "$2" >> $dir/limit-$card;;
    --query-gpu=*)
      while read -r line; do limit=$line; done < $dir/limit-$card
      row=; IFS=,
      for field in \${1#*=}; do
        case $field in
          ${Object.entries(fields)
            .map(([name, value]) => `${name}) value="${value}";;`)
            .join(" ")}
          uuid) value=${uuid}-$card;;
          index) value=$card;;
          power.limit|enforced.power.limit) value=$limit;;
          power.default_limit|power.max_limit) value=450;;
          power.min_limit) value=100;;
          power.draw*) value=25;;
          clocks.max.sm) value=2100;;
          *) value=[N/A];;
        esac
        row="$row, $value"
      done
      unset IFS; echo "\${row#, }";;
  esac
done`,
  );
  // A limit is appended, so that no reader meets an empty file.
  const limitOf = (index) =>
    Number(
      readFileSync(join(folder, `limit-${index}`), "utf8")
        .trim()
        .split("\n")
        .at(-1),
    );
  return { folder, nvidia_smi, limits: () => indices.map(limitOf) };
}

/** Cards, and a server that notes their limits at each request before it calls `handle`. */
export async function cardsAndServer(options, handle = (reply) => reply.end(WHOLE_STREAM)) {
  const cards = shellCards(options);
  const seen = [];
  const { url } = await mockServer((...args) => {
    seen.push(cards.limits());
    return handle(...args);
  });
  const arm = { backend: "openai", url, nvidia_smi: cards.nvidia_smi, settle_s: 0, order: "listed" };
  return { cwd: tempFolder(), cards, seen, arm };
}

export function stateFiles(home) {
  mkdirSync(join(home, "state/streambench"), { recursive: true });
  return readdirSync(join(home, "state/streambench")).map((name) => join(home, "state/streambench", name));
}

export const journalIn = (home) =>
  JSON.parse(
    readFileSync(
      stateFiles(home).find((path) => path.endsWith(".json")),
      "utf8",
    ),
  );
