// Types every shell block of the manual, in order, at a real gateway. Each command must succeed.
import { generateKeyPairSync } from 'node:crypto'
import { chmodSync, readdirSync } from 'node:fs'
import { SignJWT } from 'jose'
import { describe, expect, onTestFinished, test } from 'vitest'
import { eventually, send, startOrigin } from '../support/http.js'
import { findProgram, lacks } from '../support/programs.js'
import { blocksOf, commandsOf, pages, read } from './pages.js'
import { Reader } from './reader.js'

/** An agent of the reader's own, which reads one page. */
function withAgents(reader) {
  const url = reader.here('https://docs.example.com/guide/')
  reader.write('agent.py', `import urllib.request\nprint(urllib.request.urlopen('${url}').status)`)
  reader.write('agent.js', `console.log((await fetch('${url}')).status)`)
}

/** A script stands in for Claude Code. test/agents/ runs the real one. */
function withCodingAgent(reader) {
  reader.env.ANTHROPIC_API_KEY = 'a-made-up-key'
  chmodSync(reader.write(`${reader.home}/bin/claude`, '#!/bin/sh\necho $ANTHROPIC_BASE_URL'), 0o755)
}

/** Serves the first config on the page. Given a profile, it puts a grant's token in METEGATE_TOKEN. */
async function serving(reader, page, { profile, change }: Untyped) {
  reader.write(reader.file, reader.here(blocksOf(page, 'yaml')[0].text))
  reader.settle(change)
  await reader.type('metegate serve')
  if (profile === undefined) return
  reader.env.METEGATE_TOKEN = (await reader.admin('/v1/grants', { profile, agent: 'agent', task: 'task' })).token
}

function example(name) {
  return (reader) => {
    for (const file of readdirSync(`examples/${name}`)) {
      reader.write(file, read(`examples/${name}/${file}`).replace(reader.swaps[0][0], reader.swaps[0][1]))
    }
    reader.settle()
  }
}

/** Pages that are read together, what their reader has at the start, and what the commands must print between them. */
const SITTINGS = [
  {
    pages: ['README.md'],
    start: withCodingAgent,
    prints: [/Wrote metegate.yaml/, /^http:\S+\/models\/anthropic$.*profile coding.*Refused: nothing/ms],
  },
  {
    pages: ['docs/getting-started.md'],
    start: withAgents,
    prints: [/^200\n.*Used: 1\/2000 calls.*^200\n.*Used: 1\/100 calls/ms],
    files: { 'agent.env': /^SSL_CERT_FILE=\/etc\/metegate\/ca-bundle.pem$/m, 'agent-files/ca.pem': /CERTIFICATE/ },
  },
  {
    pages: ['docs/git.md'],
    async start(reader) {
      await reader.type(`git init -q; git -c user.name=a -c user.email=a@b commit -qm one --allow-empty
        git init -q --bare remote.git; git remote add origin ./remote.git`)
    },
    prints: [/new branch.*agent\/fix-typo.*set up to track/s],
  },
  {
    pages: ['docs/agents.md'],
    start: withCodingAgent,
    prints: [/^http:\S+\/models\/anthropic$.*profile coding/ms],
  },
  { pages: ['docs/network.md'], start: withAgents, prints: [/<title>Guide.*Used: 1\/2000 calls.*^200$/ms] },
  {
    pages: [
      'docs/egress.md',
      'docs/fetch.md',
      'docs/console.md',
      'docs/spend.md',
      'docs/deployment.md',
      'docs/ledger.md',
      'docs/secret.md',
    ],
    async start(reader) {
      await serving(reader, 'docs/egress.md', { profile: 'research' })
      await reader.type('metegate user add auditor --role auditor')
    },
    prints: [
      /<title>Guide.*Used: 1 call.*--cacert.*<title>Guide/s,
      /^Total +3 +0 +0/m,
      /"format":"markdown".*"content":"[^<]*Some words/,
      /signs you in as operator.*signs you in as auditor/s,
      /Backed up to.*The ledger verifies/s,
      /The secret is rotated.*The ledger verifies/s,
      /Archived [1-9].*\$ zcat.*"event":"draw"/s,
    ],
    files: { 'ledger.csv': /,"draw",/, 'spend.csv': /day,agent,usd,held/ },
  },
  {
    pages: ['docs/grants.md', 'docs/teams.md'],
    async start(reader) {
      const change = (config) => config.set('approval_wait', '0s')
      await serving(reader, 'docs/grants.md', { profile: 'support', change })
      const [url, token] = [`${reader.presence.gateway}/api/billing/v1/refunds`, reader.env.METEGATE_TOKEN]
      for (const amount of [30, 40]) await send(url, { token, json: { amount } })
    },
    prints: [/call, pending.*call, approved.*call, denied/s, /8000\/8000 calls/, /Added lead/, /Added ci-a/],
  },
  {
    pages: ['docs/apis.md'],
    async start(reader) {
      const busy = await startOrigin((_, res) => res.writeHead(429, { 'retry-after': '600' }).end())
      reader.env.LLM_KEY = 'a-model-key'
      const change = (config) => config.setIn(['apis', 'llm', 'url'], busy.url)
      await serving(reader, 'docs/apis.md', { profile: 'writer', change })
      const call = { token: reader.env.METEGATE_TOKEN, json: { model: 'small' } }
      await send(`${reader.presence.gateway}/api/llm/chat/completions`, call).finally(() => busy.close())
    },
    prints: [/^api:llm +held.*api:llm is open/ms],
  },
  {
    pages: ['docs/admission.md', 'docs/site.md'],
    async start(reader) {
      const site = reader.here('http://127.0.0.1:8080')
      reader.swaps.unshift([/https:\/\/docs\.example\.com/g, site])
      const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' })
      reader.write('ci.json', JSON.stringify({ keys: [publicKey.export({ format: 'jwk' })] }))
      const job = { sub: 'repo:a/b', repository_owner_id: '1234', repository_id: '42', check_run_id: '7001' }
      reader.env.JWT = await new SignJWT({ ...job, iss: 'https://token.actions.githubusercontent.com', aud: site })
        .setProtectedHeader({ alg: 'ES256' })
        .setIssuedAt()
        .setExpirationTime('5m')
        .sign(privateKey)
      const change = (config) => {
        config.setIn(['issuers', 'ci', 'jwks'], 'ci.json')
        config.setIn(['sites', 'docs', 'origin'], `https://${reader.webHost}`)
      }
      await serving(reader, 'docs/site.md', { change })
    },
    prints: [/<title>Guide/, /active +reader .* ci:42 +ci:42\/7001/, /^revoked g_/m, /^subject +ci:42/m],
  },
  {
    pages: ['examples/docs-site/README.md'],
    start: example('docs-site'),
    prints: [
      /install\nout_of_scope: \/internal\/roadmap\nThe page \/docs\/config\nThe page \/docs\/api\nexhausted: \/docs\/faq/,
      /\/docs\/install lab:team-a\/indexer/,
      /reader .* 3\/3 calls/,
    ],
  },
  {
    pages: ['examples/python-agent/README.md'],
    start: example('python-agent'),
    prints: [
      /The key is not here\nForecasts left: 3\nLima sunny\nOslo sunny\nPune sunny\nStopping at Suva: exhausted/,
      /forecasts +read +3 calls/,
    ],
  },
  {
    pages: ['examples/refund-agent/README.md'],
    start: example('refund-agent'),
    prints: [/A-100, \$19.99: refunded.*A-101, \$180: refunded/s],
  },
  { pages: ['examples/research-fleet/README.md'], start: example('research-fleet'), prints: [/Used: 12\/40 calls/] },
]

test('every page with commands is read', () => {
  const withCommands = pages.filter((page) => commandsOf(page).length > 0)
  expect(SITTINGS.flatMap((sitting) => sitting.pages).sort()).toEqual(withCommands.sort())
})

const PROGRAMS = ['bash', 'bwrap', 'curl', 'git', 'jq', 'openssl', 'python3']
const missing = lacks(
  PROGRAMS.every((name) => findProgram(name)),
  PROGRAMS.join(', '),
)

describe.skipIf(missing)('the commands work as written in', () => {
  test.each(SITTINGS.map((sitting) => [sitting.pages.join(', '), sitting]))('%s', async (_, sitting) => {
    const { pages, start, prints, files = {} } = sitting
    const reader = new Reader()
    await reader.arrive()
    onTestFinished(() => reader.close())
    await start(reader)
    for (const page of pages) {
      reader.newShell()
      for (const { line, prints: shown } of commandsOf(page)) {
        const code = await reader.type(line)
        if (shown === undefined) expect(code, reader.transcript).toBe(0)
        else expect(withoutLines(reader.typed.at(-1).output)).toBe(withoutLines(reader.here(shown)))
      }
    }
    const isPrinted = () => prints.every((pattern) => pattern.test(reader.transcript))
    await eventually(isPrinted, 10_000).catch(() => undefined)
    for (const pattern of prints) expect(reader.transcript).toMatch(pattern)
    for (const [name, pattern] of Object.entries<RegExp>(files)) expect(reader.read(name)).toMatch(pattern)
  })
})

/** The stand-ins take up lines of the config. */
function withoutLines(text) {
  return text.replace(/\.yaml:\d+/g, '.yaml')
}
