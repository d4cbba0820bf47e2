import { expect, test } from "vitest";
import { settingsOf } from "../helpers/plans.js";

const hookOf = (command, v) =>
  settingsOf({ backend: "sim", vars: { v }, hooks: { before_arm: command } })[0].hooks.before_arm;

test.each([
  'sh -c -- "echo {v}"',
  "sh -c -- {v}",
  "bash -c -o pipefail {v}",
  "bash -o pipefail -c {v}",
  "bash -euxc {v}",
  "sh -c X={v}",
  `sh -c '{"a": {v}}'`,
  "flock f -c {v}",
  'flock f -c "echo {v}"',
  'env A=1 /bin/sh -c "echo {v}"',
  'env -S "echo {v}"',
  "sudo -s echo {v}",
  "sudo -n -u me -i echo {v}",
  "su me -c {v}",
  "runuser -u me --command={v}",
  "runuser --session-command {v}",
  "script -qc {v} log",
  "watch -n 1 echo {v}",
  "ssh box echo {v}",
  'docker exec box sh -c "echo {v}"',
  `python -c 'print("{v}")'`,
  "python -c{v}",
  "node -e {v}",
  "node -p 'f({v})'",
  'unheard-of "echo {v}"',
  'unheard-of --wrap="echo {v}"',
  "unheard-of --eval {v}",
])("%s takes a plain value, but no code", (command) => {
  for (const code of ["a; b", "$(b)", "a\nb"])
    expect(() => hookOf(command, code)).toThrow("to a shell as code");
  expect(hookOf(command, "org/m-7b:q4").join(" ")).toContain("org/m-7b:q4");
});

test.each(["sh -c {v}", 'flock f -c "rm {v}"', "watch rm {v}"])(
  "%s would split a value at its space",
  (command) => {
    expect(() => hookOf(command, "a b")).toThrow("to a shell as code");
  },
);

test.each([
  "vllm serve {v}",
  "serve --flag={v}",
  "serve -c 4096 -m {v}/model.gguf",
  "serve -config {v}",
  `sh -c 'echo "$1"' sh {v}`,
  "bash script.sh {v}",
  "sudo -n nvidia-smi -i {v}",
  "docker run -e MODEL={v} -v {v}:/models image",
  'curl -H "Authorization: Bearer {v}"',
  `serve --speculative-config '{"model": "{v}"}'`,
])("%s takes any value", (command) => {
  for (const value of ["/my models/é (1)", "a; b"]) expect(hookOf(command, value).join(" ")).toContain(value);
});

test.each(['notify-send "done with {v}"', "serve -c {v}"])("%s takes a path with a space", (command) => {
  expect(hookOf(command, "/my models/é").at(-1)).toContain("/my models/é");
});
