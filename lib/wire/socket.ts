import { once } from "node:events";
import net from "node:net";
import type { Duplex } from "node:stream";
import tls from "node:tls";
import { now } from "../util/clock.js";
import { hostOf, portOf } from "../util/url.js";
import { within } from "../util/wait.js";

export interface Dial {
  url: URL;
  timeoutS: number;
  signal: AbortSignal;
}

async function reach(socket: net.Socket, event: string, { timeoutS, signal }: Dial): Promise<void> {
  // An error between now and the link's own listener must not end the process.
  socket.on("error", () => {});
  if (await within(timeoutS, once(socket, event), signal)) return;
  socket.destroy();
  throw new Error(signal.aborted ? "stopped" : `no answer in ${timeoutS} s`);
}

/** Connects over TCP. Links do this and `shakeHands` first, so that neither falls inside a stream's time. */
export async function openSocket(
  dial: Dial,
  onread?: net.OnReadOpts,
): Promise<{ socket: net.Socket; connectMs: number }> {
  dial.signal.throwIfAborted();
  let started = now();
  let connectMs = 0;
  const socket = net.connect({
    host: hostOf(dial.url),
    port: portOf(dial.url),
    onread,
    autoSelectFamily: true,
  });
  // The name lookup is no part of the round trip.
  socket.on("connectionAttempt", () => {
    started = now();
  });
  socket.once("connect", () => {
    connectMs = (now() - started) * 1000;
  });
  await reach(socket, "connect", dial);
  return { socket: socket.setNoDelay(true), connectMs };
}

/** One for all connections, as making it costs more than a handshake. */
let secureContext: tls.SecureContext | undefined;

/** Speaks TLS over `socket`, and checks the certificate. */
export async function shakeHands(dial: Dial, socket: Duplex): Promise<tls.TLSSocket> {
  // The name in the certificate is held against `host`.
  const host = hostOf(dial.url);
  secureContext ??= tls.createSecureContext();
  const secure = tls.connect({
    secureContext,
    socket,
    host,
    servername: net.isIP(host) ? undefined : host,
    ALPNProtocols: ["http/1.1"],
  });
  await reach(secure, "secureConnect", dial);
  return secure;
}
