import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { Secrets, withoutNamedSecrets } from "../../lib/plan/secrets.js";
import { clip } from "../../lib/util/text.js";
import { mockServer, WHOLE_STREAM } from "../helpers/mock-server.js";
import { settingsOf } from "../helpers/plans.js";
import { runBriefly } from "../helpers/runs.js";

afterEach(() => vi.unstubAllEnvs());

const secretsOf = (config) => new Secrets(settingsOf({ backend: "vllm", ...config }));

function written(config) {
  const [settings] = settingsOf({ backend: "vllm", ...config });
  return JSON.stringify(new Secrets([settings]).hideSettings(settings));
}

test.each([
  { vars: { api_key: "hunter2" } },
  { extra_body: { accessToken: "hunter2", nested: { clientSecret: "hunter2" } } },
  { url: "http://me:hunter2@127.0.0.1:1/v1?key=hunter2" },
  { server: { command: "serve --api-key first hunter2 --port 1", env: { PGPASSWORD: "hunter2" } } },
  { server: { command: "docker run -e HF_TOKEN=hunter2 image" } },
  { hooks: { after_run: `curl -H "Authorization: hunter2" -u me:hunter2 -d '{"api_key":"hunter2"}'` } },
  { hooks: { after_run: `sh -c 'curl -u me:hunter2 -H "X-Api-Key: hunter2" --token hunter2'` } },
])("hides the secret in %j", (config) => {
  expect(written(config)).not.toContain("hunter2");
});

test("leaves what only sounds like a secret", () => {
  const server = { command: "sudo -u me serve --tokenizer fast --max-num-batched-tokens 9" };
  expect(written({ server, vars: { key_type: "q8_0" }, extra_body: { stop_token: "</s>" } })).not.toContain(
    "[hidden]",
  );
});

test("a count stays a label, though its name ends like a secret's", () => {
  const vars = { max_new_token: 131072, tokens_per_pass: 1024, draft_token: 5 };
  expect(JSON.parse(written({ vars })).vars).toEqual(vars);
  expect(secretsOf({ vars }).scrub("max_tokens=1024, 131072")).toBe("max_tokens=1024, 131072");
  expect(
    written({ vars: { api_key: 123, db_pass: 7351, per_user_token: 735190461, hf_token: -73519 } }),
  ).not.toMatch(/123|7351/);
});

const FILLED_IN = {
  url: "http://127.0.0.1:1/{api_key}/v1",
  server: { command: "serve {api_key} x-{api_key}", env: { PLAIN: "{api_key}" }, stop: "stop {api_key}" },
  hooks: { before_arm: "notify --to={api_key}" },
  meter: { command: "plug {api_key}" },
  cap_commands: { set: "cap {api_key} {power_cap_w}", get: "cap {api_key}" },
  extra_body: { user: "{api_key}", nested: ["a {api_key}"] },
};

test.each(["hunter2", 'hun"ter\\2 é', 73519046, 7351])(
  "a secret var %j is hidden wherever it is filled in",
  (api_key) => {
    const { url, ...rest } = FILLED_IN;
    const config = { vars: { api_key }, ...rest, url: url.replace("/{", "/?x={").replace("/v1", "") };
    expect(written(config)).not.toMatch(/(?<!c)hun|(?<!me)ter\W|7351/);
  },
);

test.each([
  { vars: { api_key: 73519046 } },
  { extra_body: { api_key: 73519046 } },
  { server: { command: ["serve", "--api-key", 73519046], env: { API_KEY: 73519046 } } },
])("a numeric key is hidden, also when it is echoed: %j", (config) => {
  expect(written(config)).not.toContain("7351");
  expect(secretsOf(config).scrub("bad key 73519046")).toBe("bad key [hidden]");
});

test.each([
  { arm: "m-{api_key}" },
  { arm: "{url}", url: FILLED_IN.url },
  { arm: "{url}", url: "http://me:hunter2@127.0.0.1:1" },
])("a secret cannot become a label: %j", (config) => {
  expect(() => written({ vars: { api_key: "hunter2" }, ...config })).toThrow(
    /^(?!.*hunter2).*into every file/,
  );
});

test("a var that only sounds secret may name the model", () => {
  expect(settingsOf({ backend: "vllm", vars: { model_key: "mistral" }, model: "{model_key}" })).toMatchObject(
    [{ model: "mistral" }],
  );
});

test("fingerprints are made from what stored runs hashed, whatever the environment holds", () => {
  vi.stubEnv("SOME_KEY", "hunter2");
  const [settings] = settingsOf({
    backend: "sim",
    vars: { api_key: "hunter2", pin_key: 7351 },
    hooks: FILLED_IN.hooks,
  });
  expect(withoutNamedSecrets(settings)).toMatchObject({
    vars: { api_key: "[hidden]", pin_key: 7351 },
    hooks: { before_arm: ["notify", "--to=hunter2"] },
  });
});

const KEY = 'Zq7x"K9\\w/+ <&Vt3=';
test.each(
  Object.entries({
    plain: KEY,
    JSON: JSON.stringify(KEY).slice(1, -1),
    "JSON twice": JSON.stringify(JSON.stringify(KEY)).slice(3, -3),
    "Go's JSON": JSON.stringify(KEY).slice(1, -1).replace("&", "\\u0026").replace("<", "\\u003c"),
    URL: encodeURIComponent(KEY),
    form: String(new URLSearchParams({ k: KEY })).slice(2),
    HTML: KEY.replace("&", "&amp;").replace('"', "&quot;").replace("<", "&lt;"),
  }),
)("an echoed key is hidden as %s, wherever it is cut", (_form, echo) => {
  vi.stubEnv("MINE", KEY);
  const secrets = secretsOf({ api_key_env: "MINE" });
  expect(secrets.scrub(`bad ${echo}.`)).toBe("bad [hidden].");
  for (let length = 4; length < echo.length; length++)
    expect(secrets.scrub(clip(echo, length))).toBe("[hidden]…");
});

test("a key of many lines, or of any length, is hidden", () => {
  const lines = ["first-line-of-it", Array.from({ length: 2000 }, (_, at) => at.toString(36)).join("")];
  vi.stubEnv("PRIVATE_KEY", lines.join("\n"));
  const secrets = secretsOf({});
  for (const line of lines) expect(secrets.scrub(line)).toMatch(/^(\[hidden\])+$/);
});

test.each([
  ["ollama", {}, "Giving up ollama-q4. `ollama list` shows the names"],
  ["ollama", { api_key_env: "OPENAI_API_KEY" }, "Giving up ollama-q4"],
  ["llamacpp", { backend: "llamacpp", api_key_env: "OPENAI_API_KEY" }, "no llamacpp server answers"],
  ["Mistral-7b", { model: "mistral-7b-awq", api_key_env: "OPENAI_API_KEY" }, "no model mistral-7b-awq"],
  ["my-arm-1", { arm: "my-arm-1" }, "Giving up my-arm-1"],
  ["server", {}, "the server is gone"],
])("the dummy key %s leaves messages whole, under %j", (key, config, message) => {
  vi.stubEnv("OPENAI_API_KEY", key);
  vi.stubEnv("HF_TOKEN", "r3al-key");
  expect(secretsOf(config).scrub(`${message} r3al-key`)).toBe(`${message} [hidden]`);
});

test("no file or warning of a run holds a filled-in, numeric, clipped or inherited secret", async () => {
  vi.stubEnv("MINE", KEY);
  vi.stubEnv("HF_TOKEN", "r3al-key");
  const { url } = await mockServer((reply, { headers: { authorization } }, index) => {
    const echoes = [`${"x".repeat(280)}${authorization}`, JSON.stringify({ detail: [{ authorization }] })];
    return index === 0 ? reply.end(WHOLE_STREAM) : reply.writeHead(500).end(echoes[index % 2]);
  });
  const { out, streams, warnings } = await runBriefly({
    backend: "openai",
    url: `${url}/{path_key}`,
    api_key_env: "MINE",
    concurrency: 3,
    vars: { api_key: 73519046, path_key: "hunter2" },
    extra_body: { user: "{api_key}" },
    hooks: { before_arm: `sh -c 'echo "$1 $HF_TOKEN"' sh {api_key}` },
  });
  const paths = readdirSync(out, { recursive: true }).map((name) => join(out, name));
  const all = [
    ...warnings,
    ...paths.map((path) => statSync(path).isFile() && readFileSync(path, "utf8")),
  ].join();
  expect(streams.filter(({ error }) => error?.includes("Bearer [hidden]"))).toHaveLength(2);
  expect(all).toContain("[hidden] [hidden]");
  expect(all).not.toMatch(/Zq7x|Vt3|73519046|r3al|hunter2/);
});
