import net from "node:net";
import tls from "node:tls";
import { now } from "../util/clock.js";
import { hostOf, portOf } from "../util/url.js";

export interface OpenSocket {
  socket: net.Socket;
  connectMs: number;
}

export interface Dial {
  url: URL;
  timeoutS: number;
  signal: AbortSignal;
}

/** Connects, and for https also shakes hands, so that neither falls inside a stream's time. */
export function openSocket({ url, timeoutS, signal }: Dial, onread?: net.OnReadOpts): Promise<OpenSocket> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const host = hostOf(url);
    const secure = url.protocol === "https:";
    const options = { host, port: portOf(url), onread, autoSelectFamily: true };
    let started = now();
    let connectMs = 0;
    const socket = secure
      ? tls.connect({
          ...options,
          servername: net.isIP(host) ? undefined : host,
          ALPNProtocols: ["http/1.1"],
        })
      : net.connect(options);

    const abort = (): void => void socket.destroy(new Error("stopped"));
    const timer = setTimeout(() => socket.destroy(new Error(`no answer in ${timeoutS} s`)), timeoutS * 1000);
    const settle = (): void => {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
    };
    signal.addEventListener("abort", abort);
    // The name lookup is no part of the round trip.
    socket.on("connectionAttempt", () => {
      started = now();
    });
    socket.once("connect", () => {
      connectMs = (now() - started) * 1000;
    });
    socket.once(secure ? "secureConnect" : "connect", () => {
      settle();
      resolve({ socket: socket.setNoDelay(true), connectMs });
    });
    socket.on("error", (error) => {
      settle();
      reject(error);
    });
  });
}
