import { describeError, errorCode } from "../util/errors.js";
import { MIB } from "../util/text.js";
import type { Failure, Limits } from "./link.js";

export const MAX_REPLY_MIB = 128;

export const ABORTED: Failure = {
  kind: "aborted",
  message: "the run was stopped while this stream was open",
};

export const isOverReplyLimit = (bytes: number): boolean => bytes > MAX_REPLY_MIB * MIB;
export const REPLY_TOO_LARGE: Failure = {
  kind: "client_limit",
  message: `the reply passed the limit of ${MAX_REPLY_MIB} MiB. Lower max_tokens, and check that the server obeys it`,
};

export function overdue(limits: Limits, sinceSend: number, sinceRead: number): Failure | null {
  if (sinceSend <= limits.timeout_s && sinceRead <= limits.idle_timeout_s) return null;
  const [seen, limit] =
    sinceSend > limits.timeout_s
      ? (["no end after", "timeout_s"] as const)
      : (["silent for", "idle_timeout_s"] as const);
  return { kind: "timeout", message: `${seen} ${limits[limit]} s. If that is too soon, raise ${limit}` };
}

export const notHttp = (fault: string): Failure => ({
  kind: "protocol",
  message: `the reply is not HTTP/1.1: ${fault}. Check the url's scheme and port, and any proxy`,
});

/** The connection ended before the reply did. */
export function cutOff(hasHead: boolean, reused: boolean, error?: unknown): Failure {
  const cause = error ? ` (${describeError(error)})` : "";
  if (hasHead)
    return { kind: "truncated", message: `the connection closed in the middle of the reply${cause}` };
  const hint = reused ? ". It was a reused connection: try connection: fresh" : "";
  return { kind: "connect", message: `the server closed the connection without a reply${cause}${hint}` };
}

const CLIENT_LIMITS: Record<string, string> = {
  EMFILE: "this process has too many open files. Raise the limit with ulimit -n, or lower concurrency",
  ENFILE: "this machine has too many open files. Raise fs.file-max, or lower concurrency",
  EADDRNOTAVAIL: "this machine has no free local port. Use connection: reuse, or lower the rate",
};

export function connectFailure(address: string, error: unknown): Failure {
  const code = errorCode(error) ?? "";
  const limit = CLIENT_LIMITS[code];
  if (limit) return { kind: "client_limit", message: `${code}: ${limit}` };
  const hint = /CERT|SIGNATURE/.test(code) ? ". To trust a certificate, name it in NODE_EXTRA_CA_CERTS" : "";
  return { kind: "connect", message: `cannot connect to ${address}: ${describeError(error)}${hint}` };
}
