// Tells, by its name or its look, a secret that no config has declared.
import { URL_CREDENTIALS } from '../config/secret-forms.js'
import { isSecretName } from '../redaction/secret-names.js'

/** Words that only hint at a secret. A wrong guess costs less in `init` and `run` than it would in a reply. */
const HINT = /key|token|secret|credential|passw|pass$|auth(?!or)|bearer|webhook/i
/** Longer numbers are counts only if they are round; the rest could be a PIN. */
const COUNT = /^\d{1,5}0{0,4}$/
const PATH = /^(~|\.{0,2}|[A-Z]:)[/\\]/i

/** A switch, or else a count or a path under a name that does not say "secret" outright. */
export function isHarmless(name: string, value: string): boolean {
  if (/^(true|false|[01]?)$/i.test(value)) return true
  const isPlain = COUNT.test(value) || (PATH.test(value) && !looksRandom(value.slice(1)))
  return isPlain && !isSecretName(name)
}

/** A variable that looks as if it holds a secret. */
export function holdsSecret(name: string, value: string): boolean {
  return !isHarmless(name, value) && (hintsAtSecret(name) || showsSecret(value))
}

export function hintsAtSecret(name: string): boolean {
  return isSecretName(name) || HINT.test(name)
}

export function showsSecret(text: string): boolean {
  const settings = [...text.matchAll(/([\w-]+)["']?\s*[=:](?!\s*(Bearer|Basic|Token)?\s*$)/gi)]
  if (settings.some(([, key = '']) => isSecretName(key) || key.endsWith('Key')) || URL_CREDENTIALS.test(text))
    return true
  return !PATH.test(text) && text.split(/[\s"':;&?@,]/).some(looksRandom)
}

/** A long run of letters and digits, as keys have and the names of packages do not. */
export function looksRandom(text: string): boolean {
  if (!/^[\w.+/=%-]+$/.test(text)) return false
  if (
    /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(text) ||
    /^(sk|ghp|gho|github_pat|glpat|xox.)[-_].{8}/.test(text)
  )
    return true
  return (text.match(/[a-z\d]{16,}/gi) ?? []).some((run) => /\d.*\d/.test(run) && /[a-z]/i.test(run))
}
