// This runs on the build, because the SQL parser has a thread of its own.
import { execFileSync } from 'node:child_process'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { MAX_INPUT_LENGTH } from '#metegate/grants/scope/request-functions'
import { compileRule } from '#metegate/grants/scope/rule'

const SEEDED = { seed: 20, numRuns: 150 }
const plain = (value) => {
  if (typeof value !== 'object') return typeof value === 'bigint' ? Number(value) : value
  return 'entries' in value
    ? Object.fromEntries([...value].map(([key, item]) => [key, plain(item)]))
    : [...value].map(plain)
}
/** What the function gives a rule, or undefined for an error. */
const inRule = (name) => {
  const rule = compileRule(`${name}(args)`)
  return (args) => plain(rule.evaluate({ args }))
}
const [emails, graphql, sql, url] = ['emails', 'graphql', 'sql', 'url'].map(inRule)
const word = fc.stringMatching(/^x[a-z0-9]{1,6}$/)
const unique = (items) => [...new Set(items)].sort()

describe('emails', () => {
  test('finds exactly the recipients, through display names, comments, groups, lists and case', () => {
    const forms = [
      (address) => address,
      (address) => `<${address.toUpperCase()}>`,
      (address) => `Zoë Q. Public <${address}>`,
      (address) => `"Doe, J. <decoy>" <${address}>`,
      (address) => `"${address}" <${address}>`,
      (address) => ` ${address} (decoy, else.test)`,
    ]
    const mailbox = fc.record({
      local: word,
      domain: word.map((name) => `${name}.test`),
      form: fc.constantFrom(...forms),
    })
    const entry = fc.record({ members: fc.array(mailbox, { minLength: 1, maxLength: 3 }), isGroup: fc.boolean() })
    const property = fc.property(fc.array(entry, { minLength: 1, maxLength: 3 }), fc.boolean(), (entries, asList) => {
      const texts = entries.map(({ members, isGroup }) => {
        const text = members.map(({ local, domain, form }) => form(`${local}@${domain}`)).join(', ')
        return isGroup ? `Team: ${text};` : text
      })
      const expected = entries.flatMap(({ members }) =>
        members.map(({ local, domain }) => ({ address: `${local}@${domain}`, domain })),
      )
      expect(emails(asList ? texts : texts.join(','))).toEqual(expected)
    })
    fc.assert(property, SEEDED)
  })

  test.each([
    '',
    'nobody',
    'b@else.test a@acme.test',
    'b@else.test;a@acme.test',
    'b@else.test@acme.test',
    '"b@else.test"@acme.test',
    'b%else.test@acme.test',
    '=?utf-8?q?b=40else.test=3e?=@acme.test',
    '<@else.test:a@acme.test>',
    'a@else.test(x).acme.test',
    'a@acme.test\r\nBcc: b@else.test',
    `a@acme.test ${'('.repeat(40)}`,
    `a@acme.test ${'(\\)'.repeat(40)}${')'.repeat(39)}`,
    'a@acme.test (\\), b@else.test, x)',
    '"x, b@else.test, y" <a@acme.test>',
    'a@acme.test (x, b@else.test, y)',
    '"b@else.test":;',
    '=?utf-8?q?b=40else.test=2C?= <a@acme.test>',
    `${'(,)'.repeat(200)} a@acme.test`,
    [['"x', 'b@else.test', '" <a@acme.test>']],
    [['a@acme.test', { email: 'b@else.test' }]],
    null,
  ])('%j is an error', (input) => {
    expect(emails(input)).toBeUndefined()
  })
})

describe('graphql', () => {
  test('gives the most harmful type and every root field, through aliases and fragments', () => {
    const field = fc.record({ name: word, way: fc.constantFrom('plain', 'alias', 'inline', 'spread') })
    const operation = fc.record({
      type: fc.constantFrom('query', 'mutation', 'subscription'),
      fields: fc.array(field, { minLength: 1, maxLength: 4 }),
    })
    const property = fc.property(fc.array(operation, { minLength: 1, maxLength: 3 }), (operations) => {
      const fragments = []
      const selection = ({ name, way }) => {
        const text = `${name}(q: "mutation { decoy }") { nested } # mutation\n`
        if (way === 'spread') return `...F${fragments.push(`fragment F${fragments.length + 1} on Root { ${text} }`)}`
        return { plain: text, alias: `decoy: ${text}`, inline: `... on Root { ... { ${text} } }` }[way]
      }
      const texts = operations.map(({ type, fields }, nth) => `${type} O${nth} { ${fields.map(selection).join(' ')} }`)
      const { type, fields } = graphql([...fragments, ...texts].join('\n'))
      const types = operations.map((one) => one.type)
      expect(type).toBe((['mutation', 'subscription', 'query'] as const).find((each) => types.includes(each)))
      expect(fields.sort()).toEqual(unique(operations.flatMap((one) => one.fields.map(({ name }) => name))))
    })
    fc.assert(property, SEEDED)
  })

  test('fragments that refer to each other are read once', () => {
    const document = '{ ...A } fragment A on Q { a ...B } fragment B on Q { b ...A }'
    expect(graphql(document)).toEqual({ type: 'query', fields: ['a', 'b'] })
  })

  test.each([
    '',
    '{ a',
    '{ ...Missing }',
    'fragment A on Q { a }',
    '{ a } type Q { a: Int }',
    '{ ...A } fragment A on Q { a } fragment A on Q { b }',
    '{a'.repeat(20_000),
    'query A { a } #\u2028mutation B { b }',
  ])('case %# is an error', (input) => {
    expect(graphql(input)).toBeUndefined()
  })
})

describe('sql', () => {
  test('a read stays one however it is nested, and a write anywhere spoils it', () => {
    const wrappers = [
      (inner) => `SELECT count(*) FROM (${inner}) AS sub`,
      (inner) => `WITH q AS (${inner}) SELECT * FROM q`,
      (inner) => `SELECT 'DELETE FROM decoy' /* ; DROP */ WHERE EXISTS (${inner})`,
      (inner) => `(${inner}) UNION ALL (VALUES (1))`,
    ]
    const statements = {
      read: (query) => query,
      explain: (query) => `EXPLAIN ANALYZE ${query}`,
      lock: (query) => `SELECT 1 FROM (SELECT 1 FROM (${query}) a FOR UPDATE OF a) b`,
      into: (query) => `SELECT * INTO target FROM (${query}) a`,
      cte: (query) => `WITH target AS (${query}), gone AS (DELETE FROM target RETURNING 1) SELECT * FROM gone`,
      insert: (query) => `EXPLAIN ANALYZE INSERT INTO target ${query}`,
      call: (query) => `SELECT 1 FROM (${query}) a ORDER BY nextval('s')`,
    }
    const statement = fc.record({
      table: word,
      nesting: fc.array(fc.constantFrom(...wrappers), { maxLength: 4 }),
      kind: fc.oneof(fc.constant('read'), fc.constantFrom(...Object.keys(statements))),
    })
    const property = fc.property(fc.array(statement, { minLength: 1, maxLength: 3 }), (all) => {
      const texts = all.map(({ table, nesting, kind }) =>
        statements[kind](nesting.reduce((inner, wrap) => wrap(inner), `select 1 from ${table.toUpperCase()}`)),
      )
      const { read_only, tables, functions } = sql(texts.join(';\n'))
      const targets = all.flatMap(({ kind }) => (['into', 'cte', 'insert'].includes(kind) ? 'target' : []))
      expect(read_only).toBe(all.every(({ kind }) => kind === 'read' || kind === 'explain'))
      expect(tables.sort()).toEqual(unique([...all.map(({ table }) => table), ...targets]))
      expect(functions.includes('nextval')).toBe(all.some(({ kind }) => kind === 'call'))
    })
    fc.assert(property, SEEDED)
  })

  test.each([
    ['WITH users AS (SELECT * FROM users) SELECT * FROM users', ['users']],
    ['WITH a AS (SELECT * FROM b), b AS (SELECT 1) SELECT * FROM a', ['b']],
    ['WITH RECURSIVE r AS (SELECT 1 UNION SELECT 1 FROM r) SELECT * FROM r', []],
    ['SELECT * FROM (WITH users AS (SELECT 1) SELECT * FROM users) a, users', ['users']],
    ['WITH users AS (SELECT 1) SELECT * FROM public.users', ['public.users']],
    ['SELECT * FROM "public.t", "T", U&"\\0075sers"', ['"public.t"', 'T', 'users']],
    ["SELECT extract(year FROM at), trim(name), t.body->>'a' FROM t WHERE name LIKE 'a!%' ESCAPE '!'", ['t']],
    ['SELECT e.key, n.i FROM t, jsonb_each(t.body) e, generate_series(1, 3) n(i)', ['t']],
    ['SELECT t.id, tag FROM t, unnest(t.tags) tag', ['t']],
    ['SELECT t.id FROM t, unnest(t.tags)', ['t']],
    ['TABLE t;', ['t']],
    ['SHOW app.jwt_secret', ['pg_settings']],
    [`${'-'.repeat(120)}\nTABLE t`, ['t']],
  ])('%s reads %j', (text, tables) => {
    expect(sql(text)).toMatchObject({ read_only: true, tables })
  })

  test.each([
    "SELECT query_to_xml('select * from users', true, true, '')",
    'SELECT public.lower(a) FROM t',
    "SELECT ('/etc/passwd'::text).pg_read_file",
    'SELECT f.pg_sleep FROM abs(9) f',
    'SELECT abs.pg_sleep FROM abs(9)',
    'SELECT int4.pg_sleep FROM CAST(9 AS int4)',
    'SELECT 1 OPERATOR(other.+) 1',
    'SELECT 1; COMMIT',
    'SET ROLE admin',
    "COPY t TO PROGRAM 'true'",
    'DO $$ BEGIN END $$',
    'CREATE TABLE t2 AS SELECT 1',
    'SELECT * FROM t FOR KEY SHARE',
  ])('%s is not read-only', (text) => {
    expect(sql(text).read_only).toBe(false)
  })

  test('a dropped table is among the tables', () => {
    expect(sql('DROP TABLE a, s.b').tables).toEqual(['a', 's.b'])
  })

  test.each([
    '',
    ' ; ',
    'SELEC 1',
    'SELECT 1\0; DROP TABLE t',
    `SELECT ${'('.repeat(16_000)}`,
    `SELECT 1${'+1'.repeat(8000)}`,
    `SELECT 1 ${'+-'.repeat(200)} 1`,
  ])('case %# is an error, and the next text is read', (text) => {
    expect([sql(text), sql('SELECT 1').read_only]).toEqual([undefined, true])
  })
})

describe('url', () => {
  test('finds the host, whatever stands before and after it', () => {
    const parts = fc.record({
      scheme: fc.constantFrom('http', 'https'),
      user: fc.constantFrom('', 'acme.test@', 'acme.test:443@'),
      host: word.map((name) => `${name}.test`),
      dot: fc.constantFrom('', '.'),
      port: fc.option(fc.integer({ min: 1, max: 65_535 })),
      segment: word,
      rest: fc.constantFrom('', '?to=https://acme.test/', '#@acme.test'),
    })
    const property = fc.property(parts, ({ scheme, user, host, dot, port, segment, rest }) => {
      const text = `${scheme}://${user}${host.toUpperCase()}${dot}${port ? `:${port}` : ''}/public/../${segment}${rest}`
      expect(url(text)).toEqual({ scheme, host, port: port ?? (scheme === 'http' ? 80 : 443), path: `/${segment}` })
    })
    fc.assert(property, SEEDED)
  })

  test.each([
    '/path',
    'https://acme.test\\@else.test/',
    'https://a@else.test@acme.test/',
    'https:acme.test',
    'https://acme\n.test/',
    'https://010.0.0.1/8.0.0.1',
  ])('%j is an error', (text) => expect(url(text)).toBeUndefined())

  test.each([
    ['/%61dmin/caf%C3%A9', '/admin/café'],
    ['/public/..%2Fadmin', undefined],
    ['/public/..;/admin', undefined],
    ['//admin', undefined],
  ])('the path %s is %s, and the host can be read', (written, path) => {
    expect(url(`https://u@192.0.2.1:8443${written}`)).toEqual({ scheme: 'https', host: '192.0.2.1', port: 8443, path })
  })
})

test.each([
  ['emails', 'a@acme.test', ',a@acme.test'.padEnd(100)],
  ['graphql', '{ a }', ' '],
  ['sql', 'SELECT 1', ' '],
  ['url', 'https://acme.test/', 'a'],
])('%s reads text up to its limit and no further, and any text gives facts or an error', (name, text, padding) => {
  const read = inRule(name)
  expect(read(text.padEnd(MAX_INPUT_LENGTH[name], padding))).toBeDefined()
  expect(read(text.padEnd(MAX_INPUT_LENGTH[name] + 1, padding))).toBeUndefined()
  const property = fc.property(fc.string({ unit: 'binary' }), (noise) =>
    ['object', 'undefined'].includes(typeof read(text + noise)),
  )
  fc.assert(property, SEEDED)
})

test('the limit counts all the texts of one evaluation, and each of them once', () => {
  const rule = compileRule("args.all(text, sql(text).read_only) && args.all(text, sql(text).tables == ['t'])")
  const texts = (count) =>
    Array.from({ length: count }, (_, nth) => `SELECT ${nth} FROM t`.padEnd(MAX_INPUT_LENGTH.sql / 4))
  expect([4, 5, 4].map((count) => rule.test({ args: texts(count) }))).toEqual([true, undefined, true])
})

test('no parser is loaded until a rule uses it', () => {
  const script = `
    const { compileRule } = await import('#metegate/grants/scope/rule')
    const { cache } = (await import('node:module')).createRequire(process.cwd() + '/')
    const loaded = () => ['email-addresses', 'graphql'].filter((name) => Object.keys(cache).join().includes(name))
    const before = loaded()
    compileRule('graphql("{ a }")').evaluate({})
    console.log(JSON.stringify([before, loaded(), process.report.getReport().workers.length]))`
  const output = execFileSync(process.execPath, ['--input-type=module', '-e', script], { encoding: 'utf8' })
  expect(JSON.parse(output)).toEqual([[], ['graphql'], 0])
})
