const UNKNOWN_SIZE = 0xffff_ffff;

/** Uncompressed little-endian samples, with the channels interleaved. */
export interface AudioFormat {
  sampleRate: number;
  channels: number;
  bits: number;
  isFloat: boolean;
}

export const frameBytes = ({ channels, bits }: AudioFormat): number => (channels * bits) / 8;

/** The 44 bytes before the samples. Without their size, it is a stream's header. */
export function wavHeader(format: AudioFormat, sampleBytes?: number): Buffer {
  const header = Buffer.from("RIFF....WAVEfmt ....................data....");
  header.writeUInt32LE(sampleBytes === undefined ? UNKNOWN_SIZE : 36 + sampleBytes, 4);
  header.writeUInt32LE(16, 16);
  header.writeUInt16LE(format.isFloat ? 3 : 1, 20);
  header.writeUInt16LE(format.channels, 22);
  header.writeUInt32LE(format.sampleRate, 24);
  header.writeUInt32LE(format.sampleRate * frameBytes(format), 28);
  header.writeUInt16LE(frameBytes(format), 32);
  header.writeUInt16LE(format.bits, 34);
  header.writeUInt32LE(sampleBytes ?? UNKNOWN_SIZE, 40);
  return header;
}
