// Tells from its form whether a value is a secret.
import { isSecretName } from '../redaction/secret-names.js'

/** A URL with a password, up to its host. */
export const URL_CREDENTIALS = /[a-z][\w+]*:\/\/[^/@\s]*:[^/@\s]+@/i
export const AUTH_SCHEME = /^(Bearer|Basic|Token) +/i

/** Keys whose issuers mark them with a prefix, JSON web tokens, and private keys in PEM. */
const MARKED_KEY =
  /^((sk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|whsec)[-_](?=.*\d)[\w-]{16,}|(AKIA|AIza)[\w-]{16,}|eyJ[\w-]+\.[\w-]+\.[\w-]+)$|PRIVATE KEY-----/
const URL_PARTS = /^([a-z][\w+.-]*):\/\/([^/?#]*@)?[^/?#]*(.*)$/is
export const PATH_START = /^(~|\.{0,2}|[A-Z]:)[/\\]/i
const BASE64 = /^[A-Z\d+/=]*$/i
const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i
const KEY_PREFIX = /^(sk|ghp|gho|github_pat|glpat|xox.)[-_].{8}/
/** The end of a text whose last setting has no value. */
const EMPTY_SETTING_VALUE = /[=:]\s*(Bearer|Basic|Token)?\s*$/i
/** The name of a setting in a query, a connection string or JSON. */
const SETTING = /([\w-]+)["']?\s*[=:]/g
const USER_AND_PASSWORD = /^[\w.@-]+:(?![\d.]+$|latest$)[^\s:/]{6,}$/
/** Ordinary settings do not mix these signs with letters, but passwords do. */
const PASSWORD_WITH_SIGNS = /^(?=.*[a-z])(?=.*[!#$%^&*~])[^\s/]{8,}$/i
/** No word or count has one of these runs. */
const RANDOM_RUN = /\d{12}|[a-z]{21}|[A-Z]{21}|[a-zA-Z]{28}|(?=[a-zA-Z]*\d)[a-zA-Z\d]{16}/
/** Each of these is rare in words and names, and frequent in random text. */
const ODDITIES = [
  // A letter stands beside a digit.
  /[a-z](?=\d)|\d(?=[a-z])/gi,
  // The case changes without starting or ending a word of three letters.
  /[a-z](?=[A-Z](?![a-z]{2}))|(?<![a-zA-Z][a-z])[a-z](?=[A-Z])|[A-Z](?=[A-Z][a-z])/g,
  // A rare consonant stands beside another consonant.
  /[jqvxz](?=[b-df-hj-np-tv-z])|[b-df-hj-np-tv-z](?=[jqxz])/gi,
  // Four consonants stand in a row.
  /[b-df-hj-np-tv-xz](?=[b-df-hj-np-tv-xz]{3})/gi,
  // A sign is one of base64's.
  /\w\+\w|=$/g,
]
/** These abbreviations and spellings are common in settings and names, and count as if they were a vowel. */
const ABBREVIATION = /sql|graphql|https?|html|json|utf8|k8s|i18n|l10n|sch/gi
/** Names such as `e2e-prod` have up to this many oddities. */
const MAX_ODDITIES_IN_NAME = 2

/** Whether a value is a secret beyond doubt, wherever it stands. */
export function isMarkedKey(value: string): boolean {
  return MARKED_KEY.test(value)
}

/** Whether a value could be a secret. Words, small numbers, paths and plain URLs cannot; whatever looks random can. */
export function mayBeSecret(value: string): boolean {
  if (isMarkedKey(value) || AUTH_SCHEME.test(value) || URL_CREDENTIALS.test(value)) return true
  if (settingNames(value).some(isSecretName)) return true
  const [, scheme, user, pathAndQuery = ''] = URL_PARTS.exec(value) ?? []
  // Over HTTP, a user's name without a password is a token.
  if (scheme !== undefined) return (user !== undefined && /^http/i.test(scheme)) || hasRandomPart(pathAndQuery)
  // A key in base64 may start with a slash too.
  if (PATH_START.test(value) && !BASE64.test(value.replace(PATH_START, ''))) return false
  return USER_AND_PASSWORD.test(value) || PASSWORD_WITH_SIGNS.test(value) || hasRandomPart(value)
}

/**
 * Whether a text shows a secret by a setting's name, a URL's password or a word shaped like a key. This asks for more
 * evidence than `mayBeSecret`, since it judges text that nothing else marks as secret, such as a command's arguments.
 */
export function plainlyHoldsSecret(text: string): boolean {
  const names = settingNames(text.replace(EMPTY_SETTING_VALUE, ''))
  if (names.some((name) => isSecretName(name) || name.endsWith('Key')) || URL_CREDENTIALS.test(text)) return true
  return !PATH_START.test(text) && text.split(/[\s"':;&?@,]/).some(hasKeyShape)
}

/** Whether a word is a UUID, has a key's prefix, or has a long run of letters and digits, as no package's name has. */
export function hasKeyShape(word: string): boolean {
  if (!/^[\w.+/=%-]+$/.test(word)) return false
  if (UUID.test(word) || KEY_PREFIX.test(word)) return true
  return (word.match(/[a-z\d]{16,}/gi) ?? []).some((run) => /\d.*\d/.test(run) && /[a-z]/i.test(run))
}

function settingNames(text: string): string[] {
  return [...text.matchAll(SETTING)].map(([, name = '']) => name)
}

function hasRandomPart(text: string): boolean {
  const spoken = text.replace(ABBREVIATION, 'a')
  const oddities = ODDITIES.flatMap((pattern) => spoken.match(pattern) ?? [])
  return oddities.length > MAX_ODDITIES_IN_NAME || RANDOM_RUN.test(text)
}

/** Header names with these words suggest a credential, but `x-author` and `x-max-tokens` have them too. */
const HEADER_HINT = /auth|key|token|secret|pass|sig|session|cookie|credential/i
const SESSION_HEADER = /(session([-_]?id)?|authentication)$/i

/** Whether a header's name says that it holds a credential, or suggests so and its value could be one. */
export function isCredentialHeader(name: string, value: string): boolean {
  return isSecretName(name) || SESSION_HEADER.test(name) || (HEADER_HINT.test(name) && mayBeSecret(value))
}
