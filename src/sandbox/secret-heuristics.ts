// Guesses whether a variable that no config declares holds a secret, from its name and the form of its value.
import { hasKeyShape, PATH_START, plainlyHoldsSecret } from '../config/secret-forms.js'
import { isSecretName } from '../redaction/secret-names.js'

/** Words that only hint at a secret. A wrong guess costs less in `init` and `run` than it would in a reply. */
const HINT = /key|token|secret|credential|passw|pass$|auth(?!or)|bearer|webhook/i
/** A number that is a count. One of more than five digits must be round, since it could otherwise be a PIN. */
const COUNT = /^\d{1,5}0{0,4}$/

/** Whether a value is a switch, or else a count or a path under a name that does not say "secret" outright. */
export function isHarmless(name: string, value: string): boolean {
  if (/^(true|false|[01]?)$/i.test(value)) return true
  const isPlain = COUNT.test(value) || (PATH_START.test(value) && !hasKeyShape(value.slice(1)))
  return isPlain && !isSecretName(name)
}

/** Whether a variable looks as if it holds a secret. */
export function holdsSecret(name: string, value: string): boolean {
  return !isHarmless(name, value) && (hintsAtSecret(name) || plainlyHoldsSecret(value))
}

export function hintsAtSecret(name: string): boolean {
  return isSecretName(name) || HINT.test(name)
}
