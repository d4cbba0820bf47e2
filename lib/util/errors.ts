/** Bad usage, config or input. Its message names the cause and the remedy; the CLI exits with 2. */
export class UsageError extends Error {
  override name = "UsageError";
}

/** An error's message followed by its causes, where `fetch` and the SDKs hide the real reason. */
export function describeError(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const own =
    error instanceof AggregateError && !error.message
      ? error.errors.map(describeError).join("; ")
      : error.message;
  if (error.cause === undefined) return own;
  const cause = describeError(error.cause);
  return own.includes(cause) ? own : `${own.replace(/\.$/, "")}: ${cause}`;
}

/** The system error code (`ENOENT`, …) of an error or of one of its causes. */
export function errorCode(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  const { code } = error as NodeJS.ErrnoException;
  if (typeof code === "string") return code;
  return errorCode(error instanceof AggregateError ? error.errors[0] : error.cause);
}

/** The work's result, or undefined if it throws. For what may well be missing, forbidden or malformed. */
export function unlessThrown<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** The work's result. If it fails, the user is told in the words that `explain` puts around the cause. */
export function explained<Result>(work: () => Result, explain: (cause: string) => string): Result {
  try {
    return work();
  } catch (error) {
    throw new UsageError(explain(describeError(error)));
  }
}
