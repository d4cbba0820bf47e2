export const get = (path) => ({ method: "GET", path });
export const poster = (path, defaults) => (fields) => ({
  method: "POST",
  path,
  body: { ...defaults, ...fields },
});
export const ask = (content) => ({ messages: [{ role: "user", content }] });

export const withUsage = { stream: true, stream_options: { include_usage: true } };
export const withRunningUsage = {
  stream: true,
  stream_options: { include_usage: true, continuous_usage_stats: true },
};

const parameters = { type: "object", properties: { colour: { type: "string" } }, required: ["colour"] };
export const withTool = {
  tools: [{ type: "function", function: { name: "light", description: "Lights the lamp", parameters } }],
};

/** The same short request in the two newer APIs, for a model of that name. `script` is the one that it follows. */
export function inNewerApis(script, model = script) {
  const [{ function: tool }] = withTool.tools;
  const common = { model, stream: true, temperature: 0 };
  const [{ messages }, limit] = [ask("Tell me about lighthouses."), script === "tiny" ? 4 : 20];
  const tools = (own) => (script === "tool" ? { tools: [own] } : {});
  return {
    [`responses-${script}`]: poster(
      "/v1/responses",
      common,
    )({
      input: messages,
      max_output_tokens: limit,
      ...tools({ type: "function", ...tool }),
    }),
    [`messages-${script}`]: poster(
      "/v1/messages",
      common,
    )({
      messages,
      max_tokens: limit,
      ...tools({ name: tool.name, input_schema: parameters }),
    }),
  };
}
