import { onDemand } from "./on-demand.js";

// A name is no path: * must match the slash in a model's name too.
const flatten = (text: string): string => text.replaceAll("/", "∕");

export function globMatcher(glob: string): (name: string) => boolean {
  const isMatch = onDemand<typeof import("picomatch")>("picomatch")()(flatten(glob) || " ", { dot: true });
  return (name) => name === glob || isMatch(flatten(name));
}
