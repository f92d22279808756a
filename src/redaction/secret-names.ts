// Tells from its name alone whether a variable, header, flag, query field or JSON member holds a secret.
// The patterns read a name as lowercase words joined by `_`. An optional `_` also admits the glued spelling.

/** These words mean a secret wherever they stand in a name. */
const SECRET_ANYWHERE = [
  'pass_?(word|wd|phrase|code)',
  'secret(?!ar)',
  'credential',
  'authori[sz]ation',
  'cookie',
  '(api|access|private|signing|encryption|master)_?key(?!board|word)',
  '(api|access|auth|bearer|refresh|session)_?token',
]

/** These words mean a secret only at the end of a name, so `token_count` and `key_points` are ordinary. */
const SECRET_AT_END = [
  '(key|token|signature|jwt|pwd|bearer)',
  '(^|_|basic|proxy)auth',
  '(^|_|ssh|db|pg|sql|smtp|mail|admin|root|user|store|key)pass',
  '(^|_)(sig|hmac|pw|pat|dsn|creds|t?otp|mnemonic|seed_?phrase|jsessionid|phpsessid)',
  '(client_?assertion|code_?verifier|saml_?response)',
  '(^|_|card)(cvc|cvv|pin)(_?code)?',
  '(card|(^|_)cc)_?(number|num|no)',
  '(credit_?card|security_?code|(^|_)ssn|social_?security(_?(number|no))?)',
]

/** These keys and tokens are no secrets. */
const ORDINARY_AT_END = [
  // The key identifies a record. `primary_key` is missing because Azure calls an account's secret that.
  '(^|_)(sort|partition|row|foreign|object|s3|file|cache|issue|project|idempotency|public)_?key',
  '(^|_)(mon|don|tur|hoc|joc|whis|hot)key',
  // The token is a position in a list, or a unit of a language model's text.
  '(^|_|next)(page|pagination|next|continuation|sync|progress|max|per|stop|eos|bos|pad)_?token',
]

/** A number or an encoding at the end does not change what a name means, as in `TOKEN_2` and `keyBase64`. */
const NEUTRAL_ENDING = /(_?(value|hex|b64|base64|pem|json))?(_v\d{1,3}|_?\d{1,3})?_?$/

/** Under such a name the value only says something about a secret, such as where it is kept. */
const DESCRIPTION = /_(file|path|dir|name|type|length|count|ttl|expiry|policy|endpoint|enabled|required)$/
/** Shells keep the working directory in these. In any other spelling, `pwd` is a password. */
const WORKING_DIRECTORY = /^(OLD)?PWD$/

const SECRET_WORD = new RegExp(SECRET_ANYWHERE.join('|'))
const SECRET_ENDING = new RegExp(`(${SECRET_AT_END.join('|')})$`)
const ORDINARY_ENDING = new RegExp(`(${ORDINARY_AT_END.join('|')})$`)

/** Whether the name says that its value is a secret, in camel, snake, kebab, upper or glued case. */
export function isSecretName(name: string): boolean {
  const words = name
    .replace(/(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W_]+/g, '_')
    .toLowerCase()
    .replace(NEUTRAL_ENDING, '')
  if (SECRET_WORD.test(words)) return !DESCRIPTION.test(words)
  return SECRET_ENDING.test(words) && !ORDINARY_ENDING.test(words) && !WORKING_DIRECTORY.test(name)
}
