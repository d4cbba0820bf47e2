import type { Cell, Settings } from "../plan/cell.js";

/** A field that we send unasked, that some servers refuse, and that a request can do without. */
export interface RefusedField {
  /** What such a server answers. */
  error: RegExp;
  /** The cell's settings without it. Null where the user asked for it. */
  without(settings: Settings, cell: Cell): Partial<Settings> | null;
  outcome: string;
}

const withBody = ({ extra_body }: Settings, fields: Record<string, unknown>): Partial<Settings> => ({
  extra_body: { ...fields, ...extra_body },
});

/** Templates and gateways word this refusal in many ways, so it is found by trying. */
export const SYSTEM_MESSAGE: Omit<RefusedField, "error"> = {
  without: () => ({ takesNoSystem: true }),
  outcome: "refuses a system message, so the marker opens the question",
};

export const REFUSED_FIELDS: RefusedField[] = [
  // Hosted reasoning models refuse the first two.
  {
    error: /\bmax_tokens\b.*\b(not supported|unsupported)\b.*\bmax_completion_tokens\b/i,
    without: (settings) =>
      withBody(settings, { max_tokens: null, max_completion_tokens: settings.max_tokens }),
    outcome: "refuses max_tokens, so the limit is sent as max_completion_tokens",
  },
  {
    error: /\btemperature\b.*\b(not support|unsupported)/i,
    without: (_, { temperatureIsDefault }) => (temperatureIsDefault ? { temperature: null } : null),
    outcome: "refuses temperature 0, so it samples at its own, and the lines have null",
  },
  // vLLM, with a Mistral tokenizer.
  {
    error: /\bchat_template is not supported/,
    without: (settings) => withBody(settings, { chat_template_kwargs: null }),
    outcome: "refuses chat_template_kwargs, so thinking is sent only as reasoning_effort, if it has a level",
  },
];
