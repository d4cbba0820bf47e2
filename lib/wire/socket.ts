import { once } from "node:events";
import net from "node:net";
import tls from "node:tls";
import { now } from "../util/clock.js";
import { hostOf, portOf } from "../util/url.js";
import { within } from "../util/wait.js";

export interface Dial {
  url: URL;
  timeoutS: number;
  signal: AbortSignal;
}

/** Connects, and for https also shakes hands, so that neither falls inside a stream's time. */
export async function openSocket(
  { url, timeoutS, signal }: Dial,
  onread?: net.OnReadOpts,
): Promise<{ socket: net.Socket; connectMs: number }> {
  signal.throwIfAborted();
  const host = hostOf(url);
  const secure = url.protocol === "https:";
  const options = { host, port: portOf(url), onread, autoSelectFamily: true };
  let started = now();
  let connectMs = 0;
  const socket = secure
    ? tls.connect({ ...options, servername: net.isIP(host) ? undefined : host, ALPNProtocols: ["http/1.1"] })
    : net.connect(options);
  // The name lookup is no part of the round trip.
  socket.on("connectionAttempt", () => {
    started = now();
  });
  socket.once("connect", () => {
    connectMs = (now() - started) * 1000;
  });
  // An error between now and the link's own listener must not end the process.
  socket.on("error", () => {});
  if (await within(timeoutS, once(socket, secure ? "secureConnect" : "connect"), signal))
    return { socket: socket.setNoDelay(true), connectMs };
  socket.destroy();
  throw new Error(signal.aborted ? "stopped" : `no answer in ${timeoutS} s`);
}
