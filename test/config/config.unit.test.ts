import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import fc from 'fast-check'
import { afterAll, expect, test } from 'vitest'
import { loadConfig } from '#metegate/config/load'
import { readRate, readSize } from '#metegate/config/values'
import { readDuration } from '#metegate/syntax/duration'

const dir = mkdtempSync(join(tmpdir(), 'metegate-'))
const file = join(dir, 'metegate.yaml')
afterAll(() => rmSync(dir, { recursive: true }))

function load(text, env = {}) {
  writeFileSync(file, text)
  return loadConfig(file, env)
}

const profile = (...lines) => ['profiles:', '  job:', ...lines.map((line) => `    ${line}`), ''].join('\n')
const allowance = (flow) => profile('allow:', `  it: { ${flow} }`)

test('a config as people save and type it means the same as a clean one', () => {
  const clean = load(
    profile(
      'ttl: 90m',
      'limits: { bytes: 200MB, rate: 60/min, calls: 5 }',
      'pool: { per: 1h }',
      'allow: { a: { paths: [/], methods: [GET] } }',
    ),
  )
  const typed = [
    profile(
      'ttl: 90 min',
      'limits: { bytes: 200 MB, rate: 60/minute, calls: "5" }',
      'pool: { per: 1 h }',
      'allow: { a: { paths: /, methods: get } }',
    ),
    profile(
      'ttl: 1h 30m  # a comment',
      'limits: { bytes: 200mb, rate: 60 per minute, calls: 5 }',
      'pool: { per: hour }',
      'allow: { a: { paths: [/], methods: [GET] } }',
    ),
  ]
  for (const text of typed) {
    expect(load(`\uFEFF---\napis:\n${text}`.replaceAll('\n', '\r\n')).profiles).toEqual(clean.profiles)
    expect(load(text.replaceAll('\n', '\r')).profiles).toEqual(clean.profiles)
  }
  expect(clean.profiles.get('job')).toMatchObject({
    ttl_ms: 5_400_000,
    limits: { totals: { bytes: 200e6 }, rate: { count: 60, per_ms: 60_000 } },
  })
})

test.each([
  [profile('ttl: 10'), 3, 'profiles.job.ttl: 10 is not a duration'],
  [profile('limits:', '  rate: 60'), 4, 'is not a rate with a unit'],
  ['profiles:\n\tjob: {}\n', 2, 'a tab is used to indent'],
  [profile('limits:', '  calls: 1,000'), 4, '"1,000" is not a whole number'],
  [profile('limits: { calls: 1,000 }'), 3, 'a comma splits a number'],
  [profile('limits:', '  calls:'), 4, 'expected a whole number'],
  [profile('limits: { calls: -1 }'), 3, '-1 is not a whole number'],
  [profile('limits: { cals: 1 }'), 3, 'unknown key "cals"; the nearest valid key is "calls"'],
  ['\nprofile: {}\n', 2, 'the nearest valid key is "profiles"'],
  ['\nprofils:\n', 2, 'the nearest valid key is "profiles"'],
  [profile('ttl: 1h', 'ttl: 2h'), 4, 'unique'],
  [profile('ttl: ${UNSET}'), 3, 'the environment variable UNSET is not set'],
  ['apis:\n  a: { url: ${URL} }\n', 2, 'put "${NAME}" in quotes'],
  [profile('pool: { calls: 5 }'), 3, 'needs a window'],
  [allowance('calls: 5'), 4, 'needs a scope'],
  [allowance('paths: [docs]'), 4, 'a path starts with "/"'],
  [allowance('urls: [example.org]'), 4, 'a URL prefix'],
  [allowance('urls: ["*"], except: [bank.example]'), 4, 'bank.example'],
  [allowance('paths: [/], except: [internal/]'), 4, 'internal/'],
  [allowance('paths: [/], when: "args.a <="'), 4, 'not valid CEL'],
  [allowance('paths: [/], when: "arg.a < 1"'), 4, 'the rule reads "arg"'],
  [allowance('paths: [/], when: "args.a.startWith(1)"'), 4, 'startWith'],
  [allowance('paths: [/], spend: { usd: 5 }'), 4, '`cost` does not say'],
  [profile('limits: { spend: { usd: 5 } }', 'allow: { a: { paths: [/], cost: { USD: 1 } } }'), 3, 'costs in usd'],
  [profile('pool: { per: 1d, spend: { usd: 5 } }'), 3, 'pool.spend: `spend` limits usd'],
  [profile('limits: { spend: { usd: 1,000 } }'), 3, 'a comma splits a number'],
  [profile('pool: { per: 1M, calls: 5 }'), 3, '"1M" is not a duration'],
  [allowance('urls: [*]'), 4, 'in quotes'],
  [allowance('tools: [*_file]'), 4, 'in quotes'],
  ['```yaml\nprofiles: {}\n```\n', 1, 'remove the ``` lines'],
  [profile('ttl: 10').replaceAll('\n', '\r'), 3, 'is not a duration'],
  ['profiles: &all\n  job: *all\n', 2, 'contains itself'],
  ['listen:\n  admin:\u00a07401\n  gateway: 7400\n', 2, 'no-break space'],
  [allowance('paths: [/], cost: { usd: args.a * 2 }'), 4, 'scale'],
  [allowance('paths: [/], class: irreversible, approve: none'), 4, 'needs a `calls` quota'],
  [allowance('paths: [/], approve: { quorum: 0 }'), 4, 'must be at least 1'],
  [allowance('paths: [/], approve: { qourum: 2 }'), 4, 'quorum'],
  [allowance('paths: [/], approve: yes'), 4, 'expected none, orchestrator'],
  [profile('allow:', '  constructor: { paths: [/] }'), 4, 'reserved'],
  [profile('allow:', '  __proto__: { paths: [/] }'), 4, 'reserved'],
])('%j is an error with its file, line and cause', (text, line, cause) => {
  expect(() => load(text)).toThrow(`${file}:${line}: `)
  expect(() => load(text)).toThrow(cause)
})

test('a thousand hosts can share an anchor, but aliases of aliases cannot multiply without end', () => {
  const hosts = Array.from({ length: 1000 }, (_, n) => `    h${n}.test: *slow\n`).join('')
  const { egress } = load(`egress:\n  hosts:\n    first.test: &slow { interval: 2s }\n${hosts}`)
  expect(egress.hosts.get('h999.test').interval).toBe(2000)
  const levels = Array.from({ length: 9 }, (_, n) => `l${n + 1}: &l${n + 1} [${Array(10).fill(`*l${n}`).join(', ')}]\n`)
  expect(() => load(`l0: &l0 x\n${levels.join('')}`)).toThrow('an anchor is used more than 10000 times')
})

test('amounts are kept digit for digit, and allowances in their order with the defaults of their class', () => {
  const text = profile(
    'allow:',
    '  z: { class: write, paths: [/], cost: { usd: 0.100000000000000001 }, spend: { usd: 199.90 } }',
    '  a: { paths: [/] }',
  )
  expect(load(text).profiles.get('job').allowances).toMatchObject([
    {
      name: 'z',
      cost: { usd: { constant: '0.100000000000000001' } },
      quota: { totals: { usd: '199.9' } },
      ttl_ms: 900_000,
      extend: 'clean_record',
    },
    { name: 'a', class: 'read', refill: 'orchestrator' },
  ])
})

test("a variable's value stays text, and credentials are known as secrets", () => {
  const text =
    'apis:\n  a:\n    url: ${BASE}\n    headers: { authorization: "Bearer ${K}", x-api-key: written-out, accept: application/json, x-t: "$${T}" }\n'
  const config = load(text, { BASE: 'http://127.0.0.1:1', K: 'a: [b] # $& ${c}' })
  expect(config.apis.get('a').headers).toMatchObject({ authorization: 'Bearer a: [b] # $& ${c}', 'x-t': '${T}' })
  expect(new Set(config.secrets.values)).toEqual(new Set(['a: [b] # $& ${c}', 'written-out']))
  expect(config.secrets.variables).toEqual(['K'])
})

test('a secret written into a command or a URL is known by its flag or its field', () => {
  const command =
    '[server, --api-key, first-secret, --token=second-secret, --secret-file, /run/x.txt, --region, eu-west-1]'
  const { secrets } = load(
    `tools:\n  a: { command: ${command} }\n  b: { url: "http://127.0.0.1:1/?v=2026-07&api_key=third-secret" }`,
  )
  expect(secrets.values).toEqual(['first-secret', 'second-secret', 'third-secret'])
})

test('a message does not quote a secret, even one that JSON would escape', () => {
  const attempt = () => load('apis: { a: { url: "${API_KEY}" } }', { API_KEY: 'quoted"secret' })
  expect(attempt).toThrow('"[redacted]" is not an http')
})

test('a message does not quote part of a long secret either', () => {
  const attempt = () => load('apis: { a: { url: "${API_KEY}" } }', { API_KEY: 'long-secret.'.repeat(20) })
  expect(attempt).toThrow(/is not an http/)
  expect(attempt).not.toThrow(/long-secret/)
})

test('saved secrets that are not text are an error that names their file', () => {
  writeFileSync(join(dir, 'secrets.json'), '{ "PIN_KEY": 123456 }')
  expect(() => load('state: .\nsecret: ${PIN_KEY}')).toThrow('secrets.json: expected a JSON object')
})

test('state is kept away from the config unless the config says where', () => {
  expect(load('', { XDG_STATE_HOME: '/home/x/state' }).state).toMatch(/^\/home\/x\/state\/metegate\//)
  expect(load('state: ./here').state).toBe(join(dir, 'here'))
})

test('the readers of values give a sane number or nothing, whatever they are given', () => {
  const scraps = fc.string({
    unit: fc.constantFrom(...'0 1 9999999999 . , - e / s m h d min per k MB iB x'.split(' '), ' '),
    maxLength: 8,
  })
  const sane = (value) => value === undefined || (Number.isSafeInteger(value) && value >= 0)
  const property = fc.property(scraps, (text) =>
    [readDuration(text), readSize(text), readRate(text)?.per_ms, readRate(text)?.count].every(sane),
  )
  fc.assert(property, { seed: 2027, numRuns: 10_000 })
})
