/** Ends the work on a cell, an arm or all arms of a server. The run goes on with the rest. */
export class GiveUp extends Error {
  constructor(
    readonly scope: "cell" | "arm" | "server",
    message: string,
    /** The settings are wrong, as opposed to a server that failed. */
    readonly isMisconfigured = true,
  ) {
    super(message);
  }
}

/** The server stopped answering. */
export class ServerLost extends Error {}
