import { posix } from 'node:path'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { readJson } from '#metegate/grants/json'
import type { Address } from '#metegate/grants/operation'
import { Refusal } from '#metegate/grants/refusal'
import { readPath } from '#metegate/grants/scope/path'
import { globTest, originOf } from '#metegate/grants/scope/pattern'
import { CompiledScope, patternsOf } from '#metegate/grants/scope/scope'
import { ScopeIndex } from '#metegate/grants/scope/scope-index'

const SEEDED = { seed: 2027, numRuns: 3000 }

function covers(scope, target, more = {}) {
  const [, origin, rest] = /^(https?:\/\/[^/]+)?(.*)$/s.exec(target)
  const path = readPath(rest)
  if (path instanceof Refusal) return path.code
  const address: Address = origin ? { kind: 'urls', origin: originOf(new URL(origin)), path } : { kind: 'paths', path }
  const coverage = new CompiledScope(scope).covers({ method: 'GET', address, ...more })
  return coverage instanceof Refusal ? coverage.code : coverage
}

const piece = fc.constantFrom(
  ...'docs docs docs a internal INTERNAL %69nternal admin .. . %2e%2e .%2E %252e%252e ..; ;x %2f %5c \\ %20 é'
    .replace('é', '%C3%A9')
    .split(' '),
  '/',
  '/',
  '/',
  '/',
  '/',
)
const nastyPath = fc.array(piece, { maxLength: 9 }).map((pieces) => `/docs/${pieces.join('')}`)

/** How real servers arrive at a file, by other people's code. */
const SERVERS = [
  (path) => path,
  (path) => new URL(`http://host${path}`).pathname,
  (path) => posix.normalize(decodeURIComponent(path)),
  (path) => posix.normalize(decodeURIComponent(decodeURIComponent(path))),
  (path) => posix.normalize(decodeURIComponent(path).replaceAll('\\', '/')),
  (path) => posix.normalize(decodeURIComponent(path.replace(/;[^/]*/g, ''))),
]

describe('path scope', () => {
  test('what is inside is inside for every server, and never reaches an exception', () => {
    let admitted = 0
    const property = fc.property(nastyPath, (path) => {
      if (covers({ paths: ['/docs/'], except: ['/docs/internal/'] }, path) !== 'inside') return
      admitted++
      for (const serve of SERVERS) {
        expect(serve(path)).toMatch(/^\/docs(\/|$)/)
        expect(serve(path)).not.toMatch(/^\/docs\/internal(\/|$)/i)
      }
    })
    fc.assert(property, SEEDED)
    expect(admitted).toBeGreaterThan(1000)
  })

  test('any target is refused, or kept byte for byte with a bounded set of readings', () => {
    const junk = fc.constantFrom('%', '%2', '%25', '%00', '%ff', '?', '#', ' ', '\xff')
    const property = fc.property(fc.array(fc.oneof(piece, junk), { maxLength: 20 }), (pieces) => {
      const target = `/${pieces.join('')}`
      const path = readPath(target)
      return path instanceof Refusal || (path.raw + path.query === target && path.interpretations.length <= 64)
    })
    fc.assert(property, SEEDED)
  })

  test('a prefix covers an ordinary path exactly when its segments begin it', () => {
    const segments = fc.array(fc.constantFrom('a', 'ab', 'a-b', 'b.html', 'A'), { minLength: 1, maxLength: 4 })
    const property = fc.property(segments, segments, (prefix, path) => {
      const begins = prefix.every((segment, index) => segment === path[index])
      expect(covers({ paths: [`/${prefix.join('/')}`] }, `/${path.join('/')}?q=/../x`)).toBe(
        begins ? 'inside' : 'outside',
      )
    })
    fc.assert(property, SEEDED)
  })

  test.each([
    ['/docs/', '/docs/a//b', 'inside'],
    ['/docs/', '/docs/group%2Frepo', 'inside'],
    ['/docs/', '/docs/../admin', 'partly'],
    ['/docs/', '/docs/..%2fadmin', 'partly'],
    ['/docs/', '/docs/..;/admin', 'partly'],
    ['/docs/', '/docs/a#/../../b', 'ambiguous_request'],
    ['/docs', '/docs-private', 'outside'],
    ['/café/', '/caf%C3%A9/menu', 'inside'],
    ['/repos/*/issues', '/repos/one/issues/7', 'inside'],
    ['/repos/*/issues', '/repos/one/two/issues', 'outside'],
    ['/**/info/refs', '/one/two.git/info/refs', 'inside'],
  ])('%s for %s is %s', (prefix, path, expected) => {
    expect(covers({ paths: [prefix] }, path)).toBe(expected)
  })

  test('exceptions ignore case in any script', () => {
    expect(covers({ paths: ['/'], except: ['/été/'] }, '/%C3%89T%C3%89/x')).toBe('outside')
  })
})

describe('URL scope', () => {
  test('a host pattern covers that host, or its subdomains, and nothing that only looks like them', () => {
    const label = fc.constantFrom('example', 'org', 'a', 'evilexample', 'EXAMPLE', 'org-x')
    const host = fc.array(label, { minLength: 1, maxLength: 4 }).map((labels) => labels.join('.'))
    const property = fc.property(
      host,
      fc.constantFrom('http', 'https'),
      fc.constantFrom('', '.', ':443', ':8443'),
      (name, scheme, end) => {
        const right = scheme === 'https' && end !== ':8443'
        const inside = (pattern) => covers({ urls: [pattern] }, `${scheme}://${name}${end}/x`) === 'inside'
        expect(inside('https://example.org')).toBe(right && name.toLowerCase() === 'example.org')
        expect(inside('https://*.example.org/')).toBe(right && name.toLowerCase().endsWith('.example.org'))
      },
    )
    fc.assert(property, SEEDED)
  })

  test('an exception holds by either scheme, and the web brings no API, tool or site with it', () => {
    const web = { urls: ['*'], except: ['https://bank.example/'] }
    expect(covers(web, 'http://bank.example/x')).toBe('outside')
    expect(covers(web, 'http://other.example/x')).toBe('inside')
    expect(covers(web, '/x')).toBe('outside')
    expect(covers(web, '/x', { address: { kind: 'apis', api: 'shop', path: readPath('/x') } })).toBe('outside')
  })

  test('an international name matches its punycode', () => {
    expect(covers({ urls: ['https://bücher.example/'] }, 'https://xn--bcher-kva.example/')).toBe('inside')
  })
})

test('a glob means what the regular expression means', () => {
  const text = (letters) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 7 })
  const property = fc.property(text('ab*'), text('ab'), (glob, name) => {
    expect(globTest(glob)(name)).toBe(new RegExp(`^${glob.replaceAll('*', '.*')}$`).test(name))
  })
  fc.assert(property, SEEDED)
})

test('the shortlist of a long profile leaves out only scopes that do not name the address', () => {
  const joined = (separator, words) =>
    fc.array(fc.constantFrom(...words), { minLength: 1, maxLength: 3 }).map((all) => all.join(separator))
  const [paths, prefixes] = [
    ['a', 'b', '%61', '', '..', '%C3%A9'],
    ['a', 'b', '%62', '', 'a*', '**', 'é'],
  ].map((words) => joined('/', words))
  const host = joined('.', ['a', 'b'])
  const scope = fc.oneof(
    joined('.', ['a', 'b', '*', 'a*']).map((tool) => ({ tools: [tool] })),
    fc.tuple(prefixes, prefixes).map((both) => ({ paths: both.map((prefix) => `/${prefix}`) })),
    prefixes.map((prefix) => ({ apis: [prefix] })),
    fc
      .tuple(fc.constantFrom('', '*.'), host, prefixes)
      .map(([any, name, prefix]) => ({ urls: [`https://${any}${name}/${prefix}`] })),
    fc.constant({ urls: ['*'] }),
  )
  const address = fc.tuple(fc.constantFrom('tools', 'apis', 'urls', 'paths'), host, paths).map(
    ([kind, name, path]): Untyped => ({
      ...{ kind, name, api: name[0], path: readPath(`/${path}`) },
      origin: { scheme: 'https', host: name, port: 443 },
    }),
  )
  let [kept, all] = [0, 0]
  const property = fc.property(fc.array(scope, { minLength: 20, maxLength: 30 }), address, (scopes, to) => {
    const named = (list) => list.filter((one) => new CompiledScope(one).coversAddress(to) !== 'outside')
    const shortlist = new ScopeIndex(scopes as Untyped[], patternsOf).for(to)
    expect(named(shortlist)).toEqual(named(scopes))
    const lists = ['tools', 'apis', 'urls', 'paths'].map((kind) => [kind, scopes.flatMap((one) => one[kind] ?? [])])
    expect(named([Object.fromEntries(lists)]).length > 0).toBe(named(scopes).length > 0)
    kept += shortlist.length
    all += scopes.length
  })
  fc.assert(property, { ...SEEDED, numRuns: 1000 })
  expect(kept).toBeLessThan(all / 2)
})

test('a long list of exceptions cuts out just what its items do one by one, in any case', () => {
  const joined = (separator, words) =>
    fc.array(fc.constantFrom(...words), { minLength: 1, maxLength: 3 }).map((all) => all.join(separator))
  const prefix = joined('/', ['a', 'B', 'k', 'K', '\u212a', '%42', 'É', 'a*', 'c', 'd', 'a/'])
  const name = joined('.', ['a', 'A', 'b', 'c'])
  const exception = fc.oneof(
    joined('.', ['a', 'B', 'c', 'a*']),
    prefix,
    prefix.map((path) => `/${path}`),
    prefix.map((path) => `/d/${path}`),
    fc
      .tuple(fc.constantFrom('http://', 'HTTPS://*.'), name, prefix)
      .map(([start, host, path]) => `${start}${host}/${path}`),
  )
  const address = fc
    .tuple(
      fc.constantFrom('tools', 'apis', 'urls', 'paths'),
      name,
      joined('/', ['A', 'b', 'k', '%E2%84%AA', '%C3%A9', 'D', '..']),
    )
    .map(
      ([kind, name, path]): Untyped => ({
        ...{ kind, name, api: name[0], path: readPath(`/${path}`) },
        origin: { scheme: 'https', host: name.toLowerCase(), port: 443 },
      }),
    )
  const everything = { tools: ['*'], apis: ['*'], urls: ['*'], paths: ['/'] }
  const seen = new Set()
  const property = fc.property(fc.array(exception, { minLength: 30, maxLength: 40 }), address, (except, to) => {
    const inside = (list) => new CompiledScope({ ...everything, except: list }).coversAddress(to) === 'inside'
    expect(inside(except)).toBe(except.every((one) => inside([one])))
    seen.add(`${to.kind} ${inside(except)}`)
  })
  fc.assert(property, { ...SEEDED, numRuns: 600 })
  expect(seen.size).toBe(8)
})

describe('rules', () => {
  test.each([
    ['args.amount <= 100', '{"amount": 100}', 'inside'],
    ['args.amount <= 100', '{"amount": 100.01}', 'outside'],
    ['args.amount <= 100', '{"amount": "99.50"}', 'inside'],
    ['args.amount != 0', '{"amount": "0"}', 'outside'],
    ['args.amount <= 100', '{"amount": "lots"}', 'outside'],
    ['args.amount <= 100', '{}', 'outside'],
    ['args.amount <= 100', '{"amount": 100.000000000000000001}', 'ambiguous_request'],
    ['args.amount <= 100', '{"amount": 1e-400}', 'ambiguous_request'],
    ['args.amount <= 100', '{"amount": 1, "id": 0.1000000000000000000001}', 'inside'],
    ['args.id == 9007199254740993', '{"id": 9007199254740993}', 'inside'],
    ['args.id == 9007199254740993', '{"id": 9007199254740992}', 'outside'],
    ['args.price * 2 <= 10', '{"price": 4.5}', 'inside'],
    ['has(args.note)', '{"note": null}', 'inside'],
    ["'note' in args && args.note == null", '{"note": null}', 'inside'],
    ['!has(args.force)', '{"Force": true}', 'ambiguous_request'],
    ["args.constructor == 'x' && args.a == 1", '{"constructor": "x", "a": 1}', 'inside'],
    ["'__proto__' in args && !has(args.toString)", '{"__proto__": {}}', 'inside'],
    ['args.items.all(item, item.n < 3)', '{"items": [{"n": 1}, {"n": 2}]}', 'inside'],
    ["args.all(key, key in ['a', 'b'])", '{"a": 1, "c": 2}', 'outside'],
    ["args == {'a': 1}", '{"a": 1}', 'inside'],
    ['args.amount', '{"amount": 1}', 'outside'],
  ])('%s on %s is %s', (when, json, expected) => {
    expect(covers({ paths: ['/'], when }, '/x', { args: readJson(json) })).toBe(expected)
  })

  test('a rule on the path must hold for every reading, and one on the query sees one value', () => {
    expect(covers({ paths: ['/'], when: "!path.startsWith('/admin')" }, '/x/../admin')).toBe('partly')
    expect(covers({ paths: ['/'], when: 'query.limit <= 10' }, '/x?limit=5')).toBe('inside')
    expect(covers({ paths: ['/'], when: 'query.limit <= 10' }, '/x?limit=5&limit=500')).toBe('ambiguous_request')
  })
})
