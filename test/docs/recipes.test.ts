// Runs each config of the recipes page as it is written, in front of a stand-in that accepts everything.
import { text } from 'node:stream/consumers'
import { gzipSync } from 'node:zlib'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { parse } from 'yaml'
import { startGateway } from '../support/gateway.js'
import { startOrigin } from '../support/http.js'
import { blocksOf } from './pages.js'

let gateway
let origin
let arrived = 0

beforeAll(async () => {
  origin = await startOrigin(async (req, res) => {
    const body = await text(req)
    const { id, method } = req.url === '/mcp' && body ? JSON.parse(body) : { id: 0, method: 'tools/call' }
    if (id === undefined || (req.url === '/mcp' && !body)) return res.writeHead(body ? 202 : 405).end()
    if (method === 'tools/call') arrived++
    const result = { protocolVersion: '2025-11-25', capabilities: {}, tools: [], content: [] }
    res.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify({ jsonrpc: '2.0', id, result }))
  })
  const recipes = blocksOf('docs/recipes.md', 'yaml').map((block) =>
    parse(block.text.replace(/https:\/\/[\w.]+/, origin.url)),
  )
  const merged = (key) => Object.assign({}, ...recipes.map((recipe) => recipe[key]))
  const config = { apis: merged('apis'), tools: merged('tools'), profiles: merged('profiles'), approval_wait: '0s' }
  const env = { GITHUB_TOKEN: 'made-up-github', TRACKER_KEY: 'made-up-tracker', BILLING_KEY: 'made-up-billing' }
  gateway = await startGateway(config, { env })
})

afterAll(() => Promise.all([gateway.close(), origin.close()]))

/** Sends each request under one grant, and expects exactly those in `pass` to arrive. */
async function check(profile, send, { pass, refuse }) {
  const { id, token } = await gateway.issue(profile)
  const passed = []
  for (const request of [...pass, ...refuse]) {
    const before = arrived
    await send(token, request)
    if (arrived > before) passed.push(request)
  }
  expect(passed).toEqual(pass)
  return id
}

/** A request is `[method and path, body, headers]`. A body that is a string is a form. */
function toApi(name) {
  return (token, [line, content, more]: Untyped) => {
    const [method, path] = line.split(' ')
    const isForm = typeof content === 'string'
    const headers = { 'content-type': `application/${isForm ? 'x-www-form-urlencoded' : 'json'}`, ...more }
    const body = isForm || Buffer.isBuffer(content) ? content : JSON.stringify(content)
    return gateway.send(`/api/${name}${path}`, { token, method, headers, body })
  }
}

function toTool(name) {
  return (token, args) => {
    const json = { jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name, arguments: args } }
    return gateway.send('/mcp', { token, json })
  }
}

test('`check` finds no surprise in the recipes', async () => {
  expect(await gateway.cli(['check', '--strict'])).toMatchObject({ code: 0 })
})

test('GitHub: one repository, and pull requests that are opened but never merged', () => {
  const repo = '/repos/acme/site'
  return check('contributor', toApi('github'), {
    pass: [
      [`GET ${repo}`],
      [`GET ${repo}/pulls/1/merge`],
      [`POST ${repo}/git/refs`, { ref: 'refs/heads/agent/fix', sha: 'a' }],
      [`PUT ${repo}/contents/src/app.js`, { branch: 'agent/fix', content: 'YQ==' }],
      [`POST ${repo}/pulls`, { head: 'agent/fix', base: 'main' }],
    ],
    refuse: [
      [`GET ${repo}-private`],
      [`GET ${repo}/../other`],
      [`PUT ${repo}/pulls/1/merge`, {}],
      [`POST ${repo}/pulls/1/merge`, {}],
      [`POST ${repo}/pulls`, {}, { 'x-http-method-override': 'PUT' }],
      [`POST ${repo}/pulls/1/reviews`, { event: 'APPROVE' }],
      [`POST ${repo}/merges`, { base: 'main', head: 'agent/fix' }],
      [`PATCH ${repo}/git/refs/heads/main`, { sha: 'a' }],
      [`POST ${repo}/git/refs/heads/main`, { ref: 'refs/heads/agent/fix', sha: 'a' }],
      [`POST ${repo}/git/refs`, { ref: 'refs/tags/v1', sha: 'a' }],
      [`PUT ${repo}/contents/src/app.js`, { content: 'YQ==' }],
      [`PUT ${repo}/contents/src/app.js`, { branch: 'main' }],
      [`PUT ${repo}/contents/src/app.js?branch=main`, { branch: 'agent/fix' }],
      [`PUT ${repo}/contents/.github/workflows/merge.yml`, { branch: 'agent/fix' }],
      [`PUT ${repo}/contents/src/../../pulls/1/merge`, { branch: 'agent/fix' }],
      ['POST /graphql', { query: 'mutation { mergePullRequest }' }],
    ],
  })
})

test('mail goes to one domain', () =>
  check('assistant', toTool('mail__send'), {
    pass: [
      { to: '"Lee, Ann" <Ann@ACME.example>', subject: 'About bob@else.example', body: '' },
      { to: ['ann@acme.example', 'Sales: bo@acme.example, cy@acme.example;'], cc: '', bcc: [] },
    ],
    refuse: [
      { to: 'bob@else.example, ann@acme.example' },
      { to: '"ann@acme.example" <bob@else.example>' },
      { to: 'Sales: ann@acme.example, bob@else.example;' },
      { to: 'ann@acme.example.else.example' },
      { to: 'ann@notacme.example' },
      { to: 'ann@acme.example', bcc: ['bob@else.example'] },
      { to: 'ann@acme.example', headers: { Bcc: 'bob@else.example' } },
      { to: 'ann@acme.example\nBcc: bob@else.example' },
    ],
  }))

test('SQL reads named tables', () =>
  check('analyst', (token, sql) => toTool('db__query')(token, { sql }), {
    pass: [
      "WITH open AS (SELECT * FROM tickets WHERE status = 'open') SELECT count(*) FROM open",
      'select * from public.Tickets t join comments c on c.ticket = t.id; select 1',
      "SELECT id FROM tickets WHERE title ILIKE '%DROP TABLE%'",
    ],
    refuse: [
      'SELECT * INTO comments FROM tickets',
      'SELECT * FROM tickets WHERE owner IN (SELECT id FROM users)',
      'SELECT * FROM other.tickets',
      'SELECT 1; DELETE FROM tickets',
      'WITH gone AS (DELETE FROM tickets RETURNING *) SELECT * FROM gone',
      'SELECT * FROM tickets FOR UPDATE',
      "SELECT pg_read_file('/etc/passwd')",
      'SELEC 1',
    ],
  }))

test('GraphQL takes queries only', () => {
  const post = (body, headers?) => ['POST /graphql', body, headers]
  const gzipped = (query) => post(gzipSync(JSON.stringify({ query })), { 'content-encoding': 'gzip' })
  return check('reader', toApi('tracker'), {
    pass: [
      post({ query: '{ search(text: "mutation testing") { id } }' }),
      post({ query: 'query Q($id: ID) { ...F } fragment F on Query { issue(id: $id) { id } }', variables: { id: 1 } }),
      gzipped('{ issue }'),
    ],
    refuse: [
      post({ query: '# query\nmutation { close }' }),
      post({ query: 'query A { issue } mutation B { close }', operationName: 'B' }),
      post({ query: 'subscription { issues }' }),
      post([{ query: '{ issue }' }, { query: 'mutation { close }' }]),
      post({ query: '{ issue }', extensions: { persistedQuery: { sha256Hash: 'a' } } }),
      ['POST /graphql?id=close', { query: '{ issue }' }],
      ['GET /graphql?query=mutation%7Bclose%7D'],
      gzipped('mutation { close }'),
    ],
  })
})

test('refunds in cents are metered in dollars', async () => {
  const refund = (body) => ['POST /v1/refunds', body]
  const id = await check('support', toApi('billing'), {
    pass: [refund('amount=1999&currency=usd'), refund({ amount: 2001, currency: 'usd' })],
    refuse: [
      refund({ currency: 'usd' }),
      refund({ amount: -500, currency: 'usd' }),
      refund({ amount: 500, currency: 'kwd' }),
      refund('amount=1&amount=9000&currency=usd'),
      refund({ amount: 5001, currency: 'usd' }),
    ],
  })
  expect((await gateway.budget(id)).limits.remaining.usd).toBe('60')

  const { token } = await gateway.issue('support')
  const large = () => toApi('billing')(token, refund({ amount: 6000, currency: 'usd' }))
  await gateway.succeed(`/v1/approvals/${(await large()).json.approval}/approve`, { json: {} })
  expect((await large()).status).toBe(200)
  expect((await toApi('billing')(token, refund({ amount: 4001, currency: 'usd' }))).code).toBe('exhausted')
})
