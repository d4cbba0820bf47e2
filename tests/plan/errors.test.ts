import { expect, test } from "vitest";
import { UsageError } from "../../lib/util/errors.js";
import { planOf } from "../helpers/plans.js";

const thousand = JSON.stringify(Array.from({ length: 1000 }, (_, at) => at + 1));

test.each([
  [
    "backend: sim\narms:\n  - concurency: 4",
    /^arms.yaml:3: unknown key "concurency". Did you mean concurrency\?/,
  ],
  ["backend: sim\nusers: 4", /unknown key "users". docs\/reference.md lists the settings/],
  ["backend: sim\nrun: 4", /unknown key "run". docs/],
  ["backend: olama", /^arms.yaml:1: backend must be one of .* Did you mean ollama\?/],
  [
    "backend: sim\nserver:\n  command: x\n  evn: {}",
    /^arms.yaml:4: server has no key "evn". Did you mean env\?/,
  ],
  [
    "backend: sim\nconcurrency:\n  - 1\n  - 0",
    /^arms.yaml:4: concurrency must be a whole number from 1 to 640,000, not 0/,
  ],
  ["backend: sim\nconcurrency: 1,4", /write a list: \[1,4\]/],
  ["backend: sim\nconcurrency: [4, 4]", /lists 4 twice/],
  ["backend: sim\nrepeats: [1, 2]", /does not sweep/],
  ["backend: sim\nmax_tokens: 1\nmax-tokens: 2", /^arms.yaml:3: max_tokens is given twice/],
  ["backend: [sim\nmodel: x", /^arms.yaml:2: not valid YAML/],
  ["", /expected settings/],
  ["arms: &a\n  - arms: *a", /anchors and aliases/],
  ["model: x", /backend is not set/],
  ["backend: ollama", /needs model/],
  ["arms:\n  - backend: sim\n    name: a", /^arms.yaml:3: name holds for the whole run.*"arm"/],
  [
    "arms:\n  - backend: sim\n  - backend: sim",
    /^arms.yaml:3: two arms are named "sim". The other is at arms.yaml:2/,
  ],
  ["backend: sim\narm: a\npower_cap_w: [200, 300]", /^arms.yaml:2: two arms are named "a".*\{power_cap_w\}/],
  [
    'backend: sim\nmodel: "m-{quantisation}"',
    /^arms.yaml:2: model uses \{quantisation\}.*Did you mean quantization/,
  ],
  ['backend: sim\nmodel: "m-{quantization}"', /not set for this arm/],
  ["backend: sim\nmodel: a;b\nhooks:\n  after_arm: sh -c 'echo {model}'", /to a shell as code/],
  ["backend: sim\nmodel: a b\nhooks:\n  after_arm: ssh box echo {model}", /to a shell as code/],
  ["backend: sim\nextra_body: {options: {temperature: 1}}", /Use the setting temperature/],
  ['backend: sim\nvars: {api_key: x}\narm: "a{api_key}"', /into every file/],
  ["backend: sim\nrate: 5", /rate needs a load shape/],
  ["backend: sim\nload: closed", /needs duration_s/],
  ["backend: sim\nload: poisson\nduration_s: 1", /needs rate/],
  ["backend: vllm\nwarm_state: cold", /Add a server setting/],
  ["backend: sim\nprefix_cache: shared", /needs something to share/],
  ["backend: vllm\nurl: http://192.0.2.1\npower_cap_w: 200", /^arms.yaml:3: .*nvidia_smi: ssh/],
  ["backend: vllm\nurl: ftp://x", /not an http or https address/],
  ['backend: vllm\nheaders: {a: "b\\r\\nc: d"}', /line break/],
  [
    `backend: sim\nconcurrency: ${thousand}\nmax_tokens: ${thousand}\nprompt_length: ${thousand}`,
    /1,000,000,000 cells; the limit is 10,000/,
  ],
])("refuses %j", (text, message) => {
  expect(() => planOf(text)).toThrow(message);
  expect(() => planOf(text)).toThrow(UsageError);
});

test("all problems are told together", () => {
  expect(() => planOf("backend: sim\nrepeat: 1\nmax_tokens: many")).toThrow(/:2: .*\n.*:3: /);
});

test("a bad flag is named as a flag", () => {
  expect(() => planOf("backend: sim", { max_tokens: ["x"] })).toThrow(/^--max-tokens: /);
});

test("a key that is given in place of its variable is not repeated", () => {
  expect(() => planOf("backend: vllm\napi_key_env: sk-abc-123")).toThrow(/^(?!.*sk-abc).*not the key itself/);
});
