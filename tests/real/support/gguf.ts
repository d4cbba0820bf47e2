import { GGUFValueType, serializeGgufMetadata } from "@huggingface/gguf";

const ALIGNMENT = 32;
const TENSOR_TYPE_F32 = 0;

export const ggufValue = {
  text: (value) => ({ type: GGUFValueType.STRING, value }),
  count: (value) => ({ type: GGUFValueType.UINT32, value }),
  float: (value) => ({ type: GGUFValueType.FLOAT32, value }),
  flag: (value) => ({ type: GGUFValueType.BOOL, value }),
  list: (subType, value) => ({ type: GGUFValueType.ARRAY, subType: GGUFValueType[subType], value }),
};

/** A GGUF file of `metadata` (made with `ggufValue`) and `tensors`: `{name, shape, values: Float32Array}`. */
export function encodeGguf(metadata, tensors) {
  const header = serializeGgufMetadata(
    {
      version: ggufValue.count(3),
      tensor_count: { type: GGUFValueType.UINT64, value: BigInt(tensors.length) },
      ...metadata,
    },
    // The tensor index follows at once; padding comes only after it.
    { alignment: 1 },
  );
  const blocks = tensors.map(({ values }) => aligned(Buffer.from(values.buffer)));
  let offset = 0;
  const index = tensors.map((tensor, position) => {
    const entry = indexEntry(tensor, offset);
    offset += blocks[position].length;
    return entry;
  });
  return Buffer.concat([aligned(Buffer.concat([header, ...index])), ...blocks]);
}

function indexEntry({ name, shape }, offset) {
  const entry = Buffer.alloc(8 + name.length + 4 + 8 * shape.length + 4 + 8);
  let at = entry.writeBigUInt64LE(BigInt(name.length));
  at += entry.write(name, at, "ascii");
  at = entry.writeUInt32LE(shape.length, at);
  for (const size of shape) at = entry.writeBigUInt64LE(BigInt(size), at);
  at = entry.writeUInt32LE(TENSOR_TYPE_F32, at);
  entry.writeBigUInt64LE(BigInt(offset), at);
  return entry;
}

const aligned = (bytes) => Buffer.concat([bytes], Math.ceil(bytes.length / ALIGNMENT) * ALIGNMENT);
