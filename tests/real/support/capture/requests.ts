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
