const PAGE_BITS = 13;
const PAGE_SIZE = 1 << PAGE_BITS;

/** Numbers by row, NaN where unknown. Pages spare the copying of a growing array, and an unused page costs nothing. */
export class Column {
  readonly #pages: (Float64Array | Float32Array | undefined)[] = [];
  readonly #Page: Float64ArrayConstructor | Float32ArrayConstructor;

  /** 32 bits hold counts up to 16 million exactly, and suit values that are only evidence. */
  constructor(bits: 32 | 64 = 64) {
    this.#Page = bits === 64 ? Float64Array : Float32Array;
  }

  set(row: number, value: number | null | undefined): void {
    if (value === null || value === undefined) return;
    let page = this.#pages[row >>> PAGE_BITS];
    if (!page) {
      page = new this.#Page(PAGE_SIZE).fill(Number.NaN);
      this.#pages[row >>> PAGE_BITS] = page;
    }
    page[row & (PAGE_SIZE - 1)] = value;
  }

  at(row: number): number {
    return this.#pages[row >>> PAGE_BITS]?.[row & (PAGE_SIZE - 1)] ?? Number.NaN;
  }

  /** `at`, to hand to another function. */
  readonly read = (row: number): number => this.at(row);
}

/** Texts by row, for fields that take few values. */
export class TextColumn {
  readonly #codes = new Column(32);
  readonly #codeOf = new Map<string, number>();
  readonly #texts: string[] = [];

  set(row: number, text: string | null | undefined): void {
    if (text === null || text === undefined) return;
    let code = this.#codeOf.get(text);
    if (code === undefined) {
      code = this.#texts.push(text) - 1;
      this.#codeOf.set(text, code);
    }
    this.#codes.set(row, code);
  }

  at(row: number): string | null {
    const code = this.#codes.at(row);
    return Number.isNaN(code) ? null : (this.#texts[code] as string);
  }
}

/** One column a name. */
export function columnsFor<Name extends string, Kind>(
  names: readonly Name[],
  make: () => Kind,
): Record<Name, Kind> {
  return Object.fromEntries(names.map((name) => [name, make()])) as Record<Name, Kind>;
}
