import { expect, test } from 'vitest'
import { isSecretName } from '#metegate/redaction/secret-names'

const SECRET = [
  ...['refresh token', 'id token', 'session token', 'github token', 'x amz security token', 'token', 'token 2'],
  ...['signing key', 'api key', 'x api key', 'api key prod', 'api keys', 'stripe key', 'key', 'key base64'],
  ...['sig', 'x amz signature', 'x hub signature 256', 'jwt', 'client assertion', 'basic auth', 'authorization'],
  ...['password', 'new password confirmation', 'pass phrase', 'mysql pwd', 'ssh pass', 'client secret', 'set cookie'],
  ...['card number', 'credit card number', 'cvc', 'cvv 2', 'card cvc', 'pin', 'ssn', 'social security number'],
]
const ORDINARY = [
  ...['max tokens', 'tokens', 'token count', 'token type', 'token url', 'tokenizer', 'next page token', 'page token'],
  ...['design', 'signal', 'assignee', 'author', 'authority', 'secretary', 'compass', 'bypass', 'passenger', 'spin'],
  ...['keyword', 'keys', 'key points', 'monkey', 'sort key', 'issue key', 'idempotency key', 'public key'],
  ...['node env', 'pg user', 'x org', 'path', 'ssh auth sock', 'card', 'number', 'session id', 'access keyboard'],
]

function spellings(phrase: string): string[] {
  const words = phrase.split(' ')
  const capitalised = words.map((word) => word.replace(/^./, (letter) => letter.toUpperCase()))
  const camel = [words[0], ...capitalised.slice(1)].join('')
  const joined = ['_', '-', '.', ''].flatMap((joint) => [words.join(joint), capitalised.join(joint)])
  return [camel, ...joined, ...joined.map((name) => name.toUpperCase())]
}

test('a name that says "secret" is known in camel, snake, kebab, upper and glued case', () => {
  const names = [...SECRET.flatMap(spellings), 'pwd', 'Pwd', 'APIKey', 'userSSN', 'card[number]', 'auth[token]']
  expect(names.filter((name) => !isSecretName(name))).toEqual([])
})

test('an ordinary name is not taken for a secret in any of those cases', () => {
  const names = [...ORDINARY.flatMap(spellings), 'PWD', 'OLDPWD', 'PASSWORD_FILE', 'secretName', '']
  expect(names.filter(isSecretName)).toEqual([])
})
