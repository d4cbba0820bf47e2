import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { errorCode } from "../util/errors.js";
import { hostOf, portOf } from "../util/url.js";

/**
 * A port for a server that is about to start. One connection to it is left in TIME_WAIT, so that for a minute
 * Linux gives it to no program that asks for any port, while one that names it can still listen there.
 */
export async function freePort(): Promise<number> {
  const server = createServer((socket) => socket.end()).listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(connect(port, "127.0.0.1").resume(), "close");
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** Something accepts connections at the address. */
export async function isListening(address: string): Promise<boolean> {
  const url = new URL(address);
  const socket = connect({ host: hostOf(url), port: portOf(url), autoSelectFamily: true });
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(3000) });
    return true;
  } catch (error) {
    return errorCode(error) === "ECONNRESET";
  } finally {
    socket.destroy();
  }
}
