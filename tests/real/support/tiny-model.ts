import { writeFileSync } from "node:fs";
import { uniformFloat64 } from "pure-rand/distribution/uniformFloat64";
import { xoroshiro128plus } from "pure-rand/generator/xoroshiro128plus";
import { encodeGguf, ggufValue } from "./gguf.js";
import { tinyVocabulary } from "./tiny-vocabulary.js";

// K-quants need rows that are a multiple of 256.
const WIDTH = 256;
const FEED_FORWARD = 512;
const LAYERS = 3;
const HEADS = 4;

const CHAT_TEMPLATE =
  "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}" +
  "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/**
 * Writes a llama model of random weights that says TINY_WORDS in a loop, one token a word, whatever it is asked.
 * The layers' weights are too small to matter, so the next token depends on the last alone: the n-th word's
 * embedding points along axis n (every other token's along the last word's), and the head maps that axis to word n + 1.
 * A `script` of distinct tokens takes the place of those words; "</s>" in it ends the reply.
 */
export function makeTinyModel(path, { script, chatTemplate = CHAT_TEMPLATE } = {}) {
  const vocabulary = tinyVocabulary(script);
  writeFileSync(path, encodeGguf(metadata(vocabulary, chatTemplate), tensors(vocabulary)));
  return path;
}

function tensors({ texts, wordIds }) {
  const generator = xoroshiro128plus(1);
  const noise = (name, ...shape) => ({
    name: `${name}.weight`,
    shape,
    values: new Float32Array(shape[0] * shape[1]).map(() => (uniformFloat64(generator) - 0.5) * 0.02),
  });
  const norm = (name) => ({
    name: `${name}.weight`,
    shape: [WIDTH],
    values: new Float32Array(WIDTH).fill(1),
  });

  const embedding = noise("token_embd", WIDTH, texts.length);
  const head = noise("output", WIDTH, texts.length);
  for (const id of texts.keys()) {
    const axis = wordIds.includes(id) ? wordIds.indexOf(id) : wordIds.length - 1;
    embedding.values[id * WIDTH + axis] = 8;
  }
  for (const axis of wordIds.keys()) head.values[wordIds[(axis + 1) % wordIds.length] * WIDTH + axis] = 3;

  const layer = (prefix) => [
    norm(`${prefix}.attn_norm`),
    ...["attn_q", "attn_k", "attn_v", "attn_output"].map((name) => noise(`${prefix}.${name}`, WIDTH, WIDTH)),
    norm(`${prefix}.ffn_norm`),
    noise(`${prefix}.ffn_gate`, WIDTH, FEED_FORWARD),
    noise(`${prefix}.ffn_up`, WIDTH, FEED_FORWARD),
    noise(`${prefix}.ffn_down`, FEED_FORWARD, WIDTH),
  ];
  const layers = Array.from({ length: LAYERS }, (_, index) => layer(`blk.${index}`));
  return [embedding, ...layers.flat(), norm("output_norm"), head];
}

function metadata({ texts, types, scores }, chatTemplate) {
  const { text, count, float, flag, list } = ggufValue;
  return {
    "general.architecture": text("llama"),
    "general.name": text("tiny"),
    // Ollama takes 0 (all F32) for "unknown" and will not quantize it. Each tensor states its own type.
    "general.file_type": count(1),
    "llama.block_count": count(LAYERS),
    "llama.context_length": count(16_384),
    "llama.embedding_length": count(WIDTH),
    "llama.feed_forward_length": count(FEED_FORWARD),
    "llama.attention.head_count": count(HEADS),
    "llama.attention.head_count_kv": count(HEADS),
    "llama.attention.layer_norm_rms_epsilon": float(1e-5),
    "llama.rope.dimension_count": count(WIDTH / HEADS),
    "tokenizer.chat_template": text(chatTemplate),
    "tokenizer.ggml.model": text("llama"),
    "tokenizer.ggml.tokens": list("STRING", texts),
    "tokenizer.ggml.token_type": list("INT32", types),
    "tokenizer.ggml.scores": list("FLOAT32", scores),
    "tokenizer.ggml.unknown_token_id": count(texts.indexOf("<unk>")),
    "tokenizer.ggml.bos_token_id": count(texts.indexOf("<s>")),
    "tokenizer.ggml.eos_token_id": count(texts.indexOf("</s>")),
    "tokenizer.ggml.add_bos_token": flag(true),
  };
}
