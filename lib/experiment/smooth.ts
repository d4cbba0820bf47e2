import { CholeskyDecomposition, Matrix } from "ml-matrix";
import { mean, sum } from "simple-statistics";
import { bestBy, sumOf } from "../util/collections.js";

/** A round's figure, as a logarithm, at a place from 0 to 1. Rounds of one block shared their prompts and their minute. */
export interface Observation {
  x: number;
  y: number;
  block: number;
}

export interface Curve {
  at(x: number): number;
  /** The deviation of one round from it. */
  noise: number;
}

/** How far a curve bends, how much a round scatters, and how much a whole block does. */
const BENDS = [0.125, 0.25, 0.5, 1, 2, 8];
const NOISES = [0.001, 0.003, 0.007, 0.014, 0.028, 0.056, 0.11, 0.22, 0.45];
const BLOCK_NOISES = [0, 0.03, 0.3];
const LENGTH = 2;
/** Power curves are smooth but for one knee, which must not make the whole fit follow the noise. A cost is a log-likelihood. */
const [USUAL_BEND, BEND_COST] = [0.5, 10];

/** Matérn's kernel of order 3/2, whose curves may have a knee. */
function likeness(a: number, b: number): number {
  const distance = (Math.sqrt(3) * Math.abs(a - b)) / LENGTH;
  return (1 + distance) * Math.exp(-distance);
}

/** A Gaussian process through the observations. The likeliest scatter is taken, so exact rounds are followed and noisy ones smoothed. */
export function smooth(observations: Observation[]): Curve {
  const centre = mean(observations.map(({ y }) => y));
  const values = observations.map(({ y }) => y - centre);
  const fits = BENDS.flatMap((bend) =>
    NOISES.flatMap((noise) =>
      BLOCK_NOISES.map((blockNoise) => {
        const prior = (a: number, b: number): number => 1 + bend ** 2 * likeness(a, b);
        const covariance = observations.map((a) =>
          observations.map(
            (b) => prior(a.x, b.x) + (a.block === b.block ? blockNoise ** 2 : 0) + (a === b ? noise ** 2 : 0),
          ),
        );
        const factors = new CholeskyDecomposition(new Matrix(covariance));
        const weights = factors.solve(Matrix.columnVector(values)).to1DArray();
        const misfit = sum(weights.map((weight, at) => weight * (values[at] as number)));
        const likelihood =
          -misfit / 2 -
          sumOf(factors.lowerTriangularMatrix.diag(), Math.log) -
          BEND_COST * Math.max(0, Math.log2(bend / USUAL_BEND));
        const at = (x: number): number =>
          centre + sum(observations.map((each, index) => prior(x, each.x) * (weights[index] as number)));
        return { at, noise, likelihood };
      }),
    ),
  );
  return bestBy(fits, ({ likelihood }) => likelihood) as Curve;
}
