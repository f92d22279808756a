import { createHash } from 'node:crypto'
import { expect, test } from 'vitest'
import { SecretExtractor } from '#metegate/cli/init/secret-extractor'
import { parseConfig } from '#metegate/config/load'
import { mayBeSecret } from '#metegate/config/secret-forms'
import { ConfigSource } from '#metegate/config/source'

const secretsOf = (config, env) =>
  parseConfig(new ConfigSource('metegate.yaml', env, JSON.stringify({ state: 'state', ...config }))).secrets
const inEnv = (value) => ({ tools: { a: { command: ['server'], env: { SETTING: value } } } })
const inHeader = (name, value) => ({ tools: { a: { url: 'http://127.0.0.1:1', headers: { [name]: value } } } })

test.each([
  'production',
  'postgres',
  'postgresql',
  'sqlite3',
  'app_user1',
  'johnschmidt',
  'utf8mb4',
  'k8s-prod-eu1',
  'i18n-l10n',
  'Acme Corporation',
  'AcmeWidgetsInternational',
  'eu-west-1',
  'gpt-4o-mini-2024-07-18',
  '2026-01-01',
  '300000',
  'ops@example.com',
  'en_US.UTF-8',
  '--max-old-space-size=4096',
  '/tmp/metegate-a1B2c3/data',
  'https://a1b2c3d4e5.execute-api.example.com/v2/items?page=2',
  'postgres://app@db.example.com:5432/shop',
])('%s is no secret under an ordinary name', (value) => {
  for (const config of [inEnv('${ODD}'), inHeader('x-org', '${ODD}')]) {
    expect(secretsOf(config, { ODD: value })).toEqual({ values: [], variables: [], files: [] })
  }
})

test.each([
  '9f86d081884c7d659a2feaa0c55ad015',
  'AKIAIOSFODNN7EXAMPLE',
  '/JalrXUtnFEMI/K7MDENG/bPxRfiCYzq',
  'xKqPzRwLmNvB',
  'qzjxkvbwpfmhtrdl',
  'a8Kd93jx',
  'A1B2-C3D4-E5F6',
  '550e8400-e29b-41d4-a716-446655440000',
  '483920174650',
  'Summer2024!',
  'Bearer opensesame',
  'robot:opensesame',
  'postgres://app:opensesame@db/shop',
  'https://opensesame@git.example.com/repo',
  'https://hooks.example.com/services/T024BE7LD/B01/x7Gq2LmP9sKd',
  'https://example.com/feed?token=opensesame',
  'Server=db;Password=opensesame',
  '{"client_secret": "opensesame"}',
])('%s is a secret by its form', (value) => {
  for (const config of [inEnv('${ODD}'), inHeader('x-org', '${ODD}')]) {
    const { values, variables } = secretsOf(config, { ODD: value })
    expect([values.includes(value), variables]).toEqual([true, ['ODD']])
  }
})

test.each([
  ['a header', inHeader('cookie', 'a=${ODD}')],
  ["a session's header", inHeader('x-session-id', '${ODD}')],
  ["a URL's password", inEnv('postgres://app:${ODD}@db/shop')],
  ['a setting', inEnv('Server=db;Password=${ODD}')],
  ['a scheme', inHeader('x-odd', 'Bearer ${ODD}')],
  ['the `redact` list', { ...inEnv('${ODD}'), redact: '${ODD}' }],
])('a plain word is a secret if %s says so', (_, config) => {
  const { values, variables } = secretsOf(config, { ODD: 'opensesame' })
  expect([values.includes('opensesame'), variables]).toEqual([true, ['ODD']])
})

test.each(['hex', 'base64', 'base64url'])('a random key of 128 bits in %s is a secret by its form', (encoding) => {
  const key = (seed) =>
    createHash('sha256')
      .update(String(seed))
      .digest()
      .subarray(0, 16)
      .toString(encoding as BufferEncoding)
  expect(Array.from({ length: 2000 }, (_, seed) => key(seed)).filter((value) => !mayBeSecret(value))).toEqual([])
})

test("a webhook's URL is a secret as a whole, and its ordinary parts are not", () => {
  const { values } = secretsOf({ notify: 'https://example.com/${STAGE}' }, { STAGE: 'production' })
  expect(values).toEqual(['https://example.com/production'])
})

test('a key that is written out is known by its prefix', () => {
  const key = 'ghp_16C7e42F292c6912E7710c838347Ae178B4a'
  expect(secretsOf(inEnv(key), {}).values).toEqual([key])
})

test('`init` does not make a secret of an ordinary value that it imports', () => {
  const vault = new SecretExtractor()
  expect(vault.setting('db', 'PGUSER', 'app_user1')).toBe('app_user1')
  expect(vault.setting('db', 'ODD', 'a8Kd93jx')).toBe('${MCP_DB_ODD_SECRET}')
})

test('a value that is too short to be redacted is an error in `redact`', () => {
  expect(() => secretsOf({ redact: ['acme'] }, {})).toThrow('at least 6 characters')
})
