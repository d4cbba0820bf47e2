const LAST_WORD = /(^|_)(key|pass|auth)$|(apikey|token|authorization)$/;
const ANY_WORD = /secret|passw(or)?d|credential|api_key/;
/** A model's tokens are no secrets. */
const INNOCENT = /(^|_)(stop|eos|bos|pad|unk|max|min|per|first)_token$/;

/** These hold a secret whatever its form. Other endings also name counts, as `draft_token` and `second_pass` do. */
const SURE = /secret|passw|credential|api_?key|auth|^(key|token|pass)$/;
const COUNT = /(^|_)(max|min|per|num|n)_/;

const wordsOf = (name: string): string =>
  name
    .replace(/([a-z])([A-Z])/g, "$1_$2")
    .replaceAll("-", "_")
    .toLowerCase();

/** Whether a variable, flag, header or key is named like something that must not be written down. */
export function isSecretName(name: string): boolean {
  const words = wordsOf(name);
  return ANY_WORD.test(words) || (LAST_WORD.test(words) && !INNOCENT.test(words));
}

/** A number that is a label, though its name may sound secret. */
export function isInnocentNumber(value: unknown, name: string): boolean {
  if (typeof value !== "number" || SURE.test(wordsOf(name))) return false;
  return Math.abs(value) < (COUNT.test(wordsOf(name)) ? 5_000_000 : 1000);
}
