// Tells, by its name or its look, a secret that no config has declared.
import { URL_CREDENTIALS } from '../config/secrets.js'
import { SECRET_NAME } from '../ledger/redactor.js'

/** Besides the names that the gateway knows. A wrong guess costs less here than it would in a reply. */
const ALSO_SECRET = /key|token|auth(?!or)|bearer|webhook|pass$|(^|[\W_])(pat|pw|pwd|dsn|sig|jwt)$/i
/** Longer numbers are counts only if they are round; the rest could be a PIN. */
const COUNT = /^\d{1,5}0{0,4}$/
const PATH = /^(~|\.{0,2}|[A-Z]:)[/\\]/i

/** A switch, or else a count or a path under a name that does not say "secret" outright. */
export function isHarmless(name: string, value: string): boolean {
  if (/^(true|false|[01]?)$/i.test(value)) return true
  const isPlain = COUNT.test(value) || (PATH.test(value) && !looksRandom(value.slice(1)))
  return isPlain && !SECRET_NAME.test(name)
}

/** A variable that looks as if it holds a secret. */
export function holdsSecret(name: string, value: string): boolean {
  return !isHarmless(name, value) && (isSecretName(name) || showsSecret(value))
}

export function isSecretName(name: string): boolean {
  return SECRET_NAME.test(name) || ALSO_SECRET.test(name)
}

export function showsSecret(text: string): boolean {
  const settings = [...text.matchAll(/([\w-]+)["']?\s*[=:](?!\s*(Bearer|Basic|Token)?\s*$)/gi)]
  if (settings.some(([, key = '']) => SECRET_NAME.test(key) || key.endsWith('Key')) || URL_CREDENTIALS.test(text))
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
