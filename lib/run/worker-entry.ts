// A worker that the coordinator starts on its own machine, without the command line's start-up.
import { serve } from "./worker.js";

await serve(false);
