/** As much of pino as the code that logs needs. */
export interface Log {
  info(message: string): void;
  warn(message: string): void;
}
