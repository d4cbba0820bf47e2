const LAST_WORD = /(^|_)(key|pass|auth)$|(apikey|token|authorization)$/;
const ANY_WORD = /secret|passw(or)?d|credential|api_key/;
/** A model's tokens are no secrets. */
const INNOCENT = /(^|_)(stop|eos|bos|pad|unk|max|min|per|first)_token$/;

/** Whether a variable, flag, header or key is named like something that must not be written down. */
export function isSecretName(name: string): boolean {
  const words = name
    .replace(/([a-z])([A-Z])/g, "$1_$2")
    .replaceAll("-", "_")
    .toLowerCase();
  return ANY_WORD.test(words) || (LAST_WORD.test(words) && !INNOCENT.test(words));
}
