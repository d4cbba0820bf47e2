import { hostname, networkInterfaces } from "node:os";

export const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, "");
export const isSecure = (url: URL): boolean => url.protocol === "https:";
export const portOf = (url: URL): number => Number(url.port) || (isSecure(url) ? 443 : 80);

/** Without credentials or query, which may hold a key. */
export function showUrl(url: string | URL): string {
  const { origin, pathname } = new URL(url);
  return origin + pathname.replace(/\/$/, "");
}

export function isOnThisMachine(url: string): boolean {
  const host = hostOf(new URL(url));
  if (/^(localhost|127(\.\d+){3}|::1)$/.test(host) || host === hostname().toLowerCase()) return true;
  return Object.values(networkInterfaces()).some((list) => list?.some(({ address }) => address === host));
}
