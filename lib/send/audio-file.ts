import { mkdir, open } from "node:fs/promises";
import { dirname, join } from "node:path";
import { FILES, slug } from "../schema/files.js";
import type { StreamLine } from "../schema/stream-line.js";
import { sumOf } from "../util/collections.js";
import { describeError } from "../util/errors.js";

/** Resolves to the file's path within the run's folder. */
export async function saveAudio(folder: string, line: StreamLine, pieces: Buffer[]): Promise<string> {
  const { arm, text_length, round_id, stream_index } = line;
  const name = `${FILES.audio}/${slug(arm)}/${text_length ?? "own"}-${round_id}-${stream_index}.wav`;
  const path = join(folder, name);
  try {
    await mkdir(dirname(path), { recursive: true });
    const file = await open(path, "w");
    const { bytesWritten } = await file.writev(pieces).finally(() => file.close());
    if (bytesWritten < sumOf(pieces, ({ length }) => length)) throw new Error("the disk is full");
  } catch (error) {
    throw new Error(
      `Cannot save ${path}: ${describeError(error)}. Make room or turn save_audio off, then resume.`,
    );
  }
  return name;
}
