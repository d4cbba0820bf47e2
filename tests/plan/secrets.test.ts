import { expect, test } from "vitest";
import { Secrets } from "../../lib/plan/secrets.js";
import { settingsOf } from "../helpers/plans.js";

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
