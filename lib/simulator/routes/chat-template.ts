// One conversation gives one prompt, in whichever API's words it comes.
import { z } from "zod";
import { record, records, text } from "../../util/loose.js";
import type { JsonObject } from "../../util/parse-json.js";
import { seedOf } from "../../util/random.js";
import { parseJson } from "../../util/text.js";
import { answerText, type SimTool } from "../answer.js";
import { type SimPrompt, tokenizeChat } from "../tokenizer.js";

const part = z.looseObject({});
export const contentSchema = z.union([z.string(), z.array(part)]).nullish();
export const messagesSchema = z.array(z.looseObject({ role: z.string(), content: contentSchema }));
export const toolsShape = { tools: z.array(part).nullish(), tool_choice: z.unknown().optional() };

const IMAGE_TOKENS = 64;

/** Its words come from its bytes, so that only the same image is found in the cache. */
const imageText = (given: unknown): string =>
  answerText(seedOf(String(given).replace(/^data:[^,]*,/, "")), 0, IMAGE_TOKENS);

const callText = ({ name, input, arguments: given = input }: JsonObject): string =>
  `${name} ${JSON.stringify(typeof given === "string" ? (parseJson(given) ?? given) : given)}`;

function partTexts(content: unknown): string[] {
  if (!Array.isArray(content)) return typeof content === "string" ? [content] : [];
  return records(content).flatMap((each) => {
    const { type, image_url, source } = each;
    if (type === "tool_use") return callText(each);
    if (image_url ?? source)
      return imageText(record(source).data ?? record(image_url ?? source).url ?? image_url);
    return text(each.text ?? each.thinking) ?? [];
  });
}

/** The text of each of the template's messages. */
function contentsOf(items: JsonObject[]): string[] {
  const contents: string[][] = [];
  let isInReply = false;
  for (const item of items) {
    const { type, role, content, images } = item;
    const results = records(content).filter((each) => each.type === "tool_result");
    contents.push(...results.map((result) => partTexts(result.content)));
    const texts = [
      text(item.reasoning_content ?? item.thinking) ?? [],
      partTexts(content ?? item.output),
      Array.isArray(images) ? images.map(imageText) : [],
      records(item.tool_calls).map((call) => callText(record(call.function))),
      type === "function_call" ? callText(item) : [],
    ]
      .flat()
      .filter(Boolean);
    // The Responses API has a reply's reasoning, its text and its calls as items of their own.
    const isOfReply =
      type === "reasoning" || type === "function_call" || (type === "message" && role === "assistant");
    if (isOfReply && isInReply) contents.at(-1)?.push(...texts);
    else if (results.length === 0 || texts.length > 0) contents.push(texts);
    isInReply = isOfReply;
  }
  return contents.map((texts) => texts.join("\n"));
}

/** The tools follow the first message, as in most templates. Those that are returned may be called. */
export function templated(
  items: JsonObject[],
  { tools: given, tool_choice: choice }: { tools?: JsonObject[] | null; tool_choice?: unknown } = {},
): { prompt: SimPrompt; tools: SimTool[] } {
  const tools = (given ?? []).map((tool) => {
    const { name, description, input_schema, parameters = input_schema } = record(tool.function ?? tool);
    return { name: String(name), description, parameters };
  });
  const contents = contentsOf(items);
  if (tools.length > 0) contents[0] += `\n${JSON.stringify(tools)}`;
  return { prompt: tokenizeChat(contents), tools: (record(choice).type ?? choice) === "none" ? [] : tools };
}
