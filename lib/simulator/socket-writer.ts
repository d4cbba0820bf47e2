import { writeSync } from "node:fs";
import type { Socket } from "node:net";

/**
 * Writes straight to the socket's descriptor, which spares each token the cost of Node's stream layer.
 * Once the kernel has refused some bytes, the rest go through that layer, as everything does on Windows.
 */
export class SocketWriter {
  private readonly socket: Socket;
  private descriptor: number;

  constructor(socket: Socket) {
    this.socket = socket;
    const descriptor = (socket as { _handle?: { fd?: number } })._handle?.fd;
    this.descriptor = socket.writableLength === 0 ? (descriptor ?? -1) : -1;
  }

  write(text: string, encoding: BufferEncoding): void {
    // A closed socket's descriptor may already belong to another.
    if (this.socket.destroyed) return;
    const written = this.descriptor < 0 ? 0 : this.tryWrite(text, encoding);
    if (written === Buffer.byteLength(text, encoding)) return;
    this.descriptor = -1;
    if (this.socket.writable) this.socket.write(Buffer.from(text, encoding).subarray(written));
  }

  end(): void {
    this.socket.end();
  }

  private tryWrite(text: string, encoding: BufferEncoding): number {
    try {
      return writeSync(this.descriptor, text, null, encoding);
    } catch {
      // The buffer is full, or the client has left. The stream layer deals with both.
      return 0;
    }
  }
}
