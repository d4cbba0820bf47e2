export { serve } from "../run/worker.js";
