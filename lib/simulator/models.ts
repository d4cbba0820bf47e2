import type { SimOptions } from "./options.js";
import { PrefixCache } from "./prefix-cache.js";

export interface SimModel {
  name: string;
  contextLength: number;
  readyAt: number;
  cache: PrefixCache;
}

/** Which models exist, and the one that is in memory. */
export class Models {
  loaded: SimModel | undefined;
  readonly listed: string[];

  constructor(private readonly options: SimOptions) {
    this.listed = options.models ?? ["sim"];
  }

  has(name: string): boolean {
    return this.options.models === null || this.listed.some((listed) => sameModel(listed, name));
  }

  /** Loads the model at `time`, unless it is there with that context. Without one, any context will do. */
  load(name: string, time: number, contextLength?: number): SimModel {
    const { loaded } = this;
    const contextFits = contextLength === undefined || contextLength === loaded?.contextLength;
    if (loaded && sameModel(loaded.name, name) && contextFits) return loaded;
    this.loaded = {
      name,
      contextLength: contextLength ?? this.options.context_length,
      readyAt: time + this.options.load_ms / 1000,
      cache: new PrefixCache(),
    };
    return this.loaded;
  }

  unload(name: string): void {
    if (this.loaded && sameModel(this.loaded.name, name)) this.loaded = undefined;
  }
}

function sameModel(a: string, b: string): boolean {
  return a === b || a === `${b}:latest` || b === `${a}:latest`;
}
