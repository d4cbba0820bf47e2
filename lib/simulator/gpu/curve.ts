/** How a card runs under load at one power cap. */
export interface CurvePoint {
  cap_w: number;
  tok_s: number;
  draw_w: number;
  sm_mhz: number;
}

/** Points by rising cap; never empty. */
export type Curve = CurvePoint[];

/** An invented card: it makes most tokens a joule at 250 W, and never draws more than 378 W. */
export const BUILT_IN_CURVE: Curve = [
  { cap_w: 100, tok_s: 48, draw_w: 99.6, sm_mhz: 600 },
  { cap_w: 150, tok_s: 88, draw_w: 149.5, sm_mhz: 1050 },
  { cap_w: 200, tok_s: 134, draw_w: 199.4, sm_mhz: 1560 },
  { cap_w: 250, tok_s: 176, draw_w: 249.3, sm_mhz: 2055 },
  { cap_w: 300, tok_s: 193, draw_w: 299.1, sm_mhz: 2370 },
  { cap_w: 350, tok_s: 198.5, draw_w: 348.8, sm_mhz: 2565 },
  { cap_w: 380, tok_s: 200, draw_w: 378, sm_mhz: 2640 },
  { cap_w: 450, tok_s: 200, draw_w: 378, sm_mhz: 2640 },
];

export const lowestPoint = (curve: Curve): CurvePoint => curve[0] as CurvePoint;

/** The point at the highest cap, which is also the card's default. */
export const highestPoint = (curve: Curve): CurvePoint => curve.at(-1) as CurvePoint;

/** Where the card runs under a cap and a highest clock: whichever holds it back more. */
export function operatingPoint(curve: Curve, capW: number, clockMhz: number, idleW: number): CurvePoint {
  const capped = interpolate(curve, "cap_w", capW);
  if (capped.sm_mhz <= clockMhz) return capped;
  const standstill = { cap_w: idleW, tok_s: 0, draw_w: idleW, sm_mhz: 0 };
  return interpolate([standstill, ...curve], "sm_mhz", clockMhz);
}

function interpolate(curve: Curve, key: keyof CurvePoint, value: number): CurvePoint {
  const index = curve.findIndex((point) => point[key] >= value);
  const [below, above] = [curve[index - 1], curve[index]];
  if (!below || !above) return above ?? highestPoint(curve);
  const share = (value - below[key]) / (above[key] - below[key]);
  const mix = (name: keyof CurvePoint) => below[name] + share * (above[name] - below[name]);
  return { cap_w: mix("cap_w"), tok_s: mix("tok_s"), draw_w: mix("draw_w"), sm_mhz: mix("sm_mhz") };
}
