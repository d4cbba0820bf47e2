import { join } from "node:path";
import { makeTinyModel } from "../tiny-model.js";

/** What each model says, a token an entry, so that a capture's text is known before any server has sent it. */
export const SCRIPTS = {
  tiny: undefined,
  // The three bytes are a euro sign.
  stop: [" every", " morning", "<0xE2>", "<0x82>", "<0xAC>", " the", " keeper", "</s>"],
  repeat: [" gulls"],
  think: ["<think>", "fish", " never", " come", "</think>", "keep", " waiting", "</s>"],
  tool: [
    "<tool_call>",
    '\n{"name": "light",',
    ' "arguments": {"colour":',
    ' "red"}}\n',
    "</tool_call>",
    "</s>",
  ],
};

// Both servers learn from a model's template how it marks reasoning and tool calls.
const JINJA_TEMPLATE = `{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content }}\
{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`;

export const GO_TEMPLATE = `{{ if .Tools }}<|im_start|>system
{{ .Tools }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
`;

export const hasMarkup = (name) => name === "think" || name === "tool";

export const writeModel = (folder, name) =>
  makeTinyModel(join(folder, `${name}.gguf`), {
    script: SCRIPTS[name],
    chatTemplate: hasMarkup(name) ? JINJA_TEMPLATE : undefined,
  });
