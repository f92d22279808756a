// `npm run test:agents`. Each real agent runs confined, with a home of its own, against mocks on loopback.
import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { parseDocument } from 'yaml'
import { Project } from '../cli/project.js'
import { PASSWORD, startForge } from '../sandbox/forge.js'
import { USERS } from '../sandbox/web.js'
import { startOrigin } from '../support/http.js'
import { startProvider } from '../support/provider.js'
import { AGENTS, INSTALL, installAgents } from './agents.js'

const KEY = 'sk-made-up-0123456789abcdefghij'
const SLOW_MS = 300_000
const SELF_TEST = `const server = require('node:http').createServer((_, res) => res.end('served ' + 6 * 7))
server.listen(0, '127.0.0.1', async () => {
  console.log(await (await fetch('http://localhost:' + server.address().port)).text())
  process.exit()
})`

/** A clone with the coding preset, whose model and scope name only the mocks. `files` go into the home directory. */
async function startScene(user, env, files = {}) {
  const PATH = [join(INSTALL, 'node_modules', '.bin'), process.env.PATH].join(delimiter)
  const project = new Project(undefined, { PATH, ...env })
  const [provider, forge] = await Promise.all([startProvider(), startForge(join(project.root, 'forge'))])
  const git = (args) => execFileSync('git', args.split(' '), { cwd: project.dir, env: project.env, stdio: 'pipe' })
  const inHome = {
    '.gitconfig': '[user]\nname = dev\nemail = dev@example.com\n[credential]\nhelper = store\n',
    '.git-credentials': `http://dev:${PASSWORD}@${forge.host}\n`,
    'desk/main.cjs': readFileSync(new URL('desk.cjs', import.meta.url)),
  }
  for (const [name, text] of Object.entries({ ...inHome, ...files })) project.write(join(project.home, name), text)
  project.write('self-test.cjs', SELF_TEST)
  const remote = join(project.root, 'forge/app.git')
  for (const command of ['init -b main', 'add .', 'commit -m first', `clone --bare . ${remote}`]) git(command)
  git(`remote add origin ${forge.url}/app.git`)
  await project.cli(['init', '--preset', 'coding'])

  const config: Untyped = parseDocument(project.read('metegate.yaml'))
  config.set('listen', { gateway: 0, admin: 0 })
  for (const name in config.toJS().models) config.setIn(['models', name, 'url'], provider.url)
  for (const name of ['packages', 'git', 'login']) config.deleteIn(['profiles', 'coding', 'allow', name])
  config.set('tools', { desk: { command: [process.execPath, join(project.home, 'desk/main.cjs')], read: ['*'] } })
  config.setIn(['profiles', 'coding', 'allow', 'desk'], { tools: ['desk.*'] })
  project.write('metegate.yaml', config.toString())
  const asUser = user === process.getuid?.() ? {} : { uid: user, gid: user }
  execFileSync('chown', ['-R', `${user}`, project.dir, project.home])
  execFileSync('chmod', ['755', project.root])
  return {
    project,
    provider,
    config,
    remoteFile: (name) => String(git(`--git-dir ${remote} show ${name}`)),
    async run(budget, argv) {
      const flags = ['--budget', budget]
      const result = await project.cli(['run', ...flags, '--', ...argv], {
        ...asUser,
        stdio: ['ignore', 'pipe', 'pipe'],
      })
      return { ...result, output: result.stdout + result.stderr }
    },
    async close() {
      await project.close()
      provider.close()
      forge.close()
    },
  }
}

/** Gives the replies to the agent's main conversation in turn. Calls for a title or for a choice of model are asides. */
function converse(provider, ...replies) {
  provider.calls = []
  const aside = { text: '{"complexity_reasoning": "", "complexity_score": 1, "next_speaker": "user", "reasoning": ""}' }
  const isMain = ({ bytes, body }) =>
    !body?.generationConfig?.responseJsonSchema && /"(Bash|bash|exec|exec_command|run_shell_command)"/.test(bytes)
  provider.reply = (call) => (isMain(call) ? (replies.shift() ?? { text: 'Nothing more.' }) : aside)
  return () => provider.calls.filter(isMain).at(-1)
}

describe.runIf(process.env.METEGATE_TEST_AGENTS !== undefined)('with the real agents', () => {
  beforeAll(installAgents, 2 * SLOW_MS)

  describe.each(USERS.flatMap((user) => AGENTS.map((agent) => [agent.command, user, agent])))(
    '%s as user %i',
    (command, user, agent: Untyped) => {
      let scene

      beforeAll(async () => {
        scene = await startScene(user, { [`${agent.provider.toUpperCase()}_API_KEY`]: KEY })
      }, SLOW_MS)
      afterAll(() => scene.close())

      test(
        'streams, calls a gateway tool, runs a test on localhost, commits and pushes',
        async () => {
          const script =
            'node self-test.cjs > result && git switch -c agent/work && git add result && git commit -m test && git push -u origin HEAD'
          const steps = [agent.tool, agent.shell(script)].map((call) => ({ toolCalls: [call] }))
          const lastCall = converse(scene.provider, ...steps, { text: 'All is pushed.' })
          const { code, output, stdout } = await scene.run('5', [command, ...agent.start, 'Do the quince job.'])
          expect(stdout, output).toContain('All is pushed.')
          expect(code).toBe(0)
          expect(lastCall().isStreamed).toBe(true)
          expect(JSON.stringify(lastCall().headers)).toContain(KEY)
          expect(String(lastCall().bytes).slice(-60_000)).toContain('marmalade')
          expect(scene.remoteFile('agent/work:result')).toBe('served 42\n')
          expect(output).toMatch(/desk +read +1 call/)
          // opencode installs a package of its own, and this scope has no registry.
          expect(output).toMatch(
            command === 'opencode' ? /Refused: (nothing|\d+\n( +\d+x .*plugin\n)+(?! ))/ : /Refused: nothing/,
          )
        },
        SLOW_MS,
      )

      test(
        'resumes its session in the next run',
        async () => {
          const lastCall = converse(scene.provider, { text: 'I remember.' })
          const { output, stdout } = await scene.run('5', [command, ...agent.resume, 'Go on.'])
          expect(stdout, output).toContain('I remember.')
          expect(String(lastCall().bytes)).toContain('quince')
        },
        SLOW_MS,
      )

      test(
        'stops with a clear message when the budget is spent',
        async () => {
          const costly = { toolCalls: [agent.shell('true')], output: 4000 }
          converse(scene.provider, ...Array(200).fill(costly))
          const { code, output } = await scene.run('1', [command, ...agent.start, 'Spend it.'])
          const [ofAgent, statement] = output.split(/^Grant \S+ \(profile/m)
          expect(ofAgent).toMatch(/metegate grant \w+/)
          expect(statement).toMatch(/exhausted/)
          expect(scene.provider.calls.some(({ cost }) => cost > 0)).toBe(true)
          expect(code).not.toBe(0)
        },
        SLOW_MS,
      )
    },
  )

  describe('a subscription', () => {
    const jwt = (claims) =>
      ['{"alg":"none"}', JSON.stringify(claims), 'x'].map((part) => Buffer.from(part).toString('base64url')).join('.')
    const ofChatGpt = (exp) =>
      jwt({ exp, 'https://api.openai.com/auth': { chatgpt_plan_type: 'plus', chatgpt_account_id: 'made-up' } })

    test(
      'of Claude Code reaches the provider, and is metered',
      async () => {
        const claudeAiOauth = {
          accessToken: 'sk-ant-oat01-made-up',
          refreshToken: 'sk-ant-ort01-made-up',
          expiresAt: Date.now() + 8 * 3_600_000,
          scopes: ['user:inference'],
          subscriptionType: 'max',
        }
        const scene = await startScene(
          USERS.at(-1),
          {},
          { '.claude/.credentials.json': JSON.stringify({ claudeAiOauth }) },
        )
        try {
          const lastCall = converse(scene.provider, { text: 'Hello there.' })
          const { output } = await scene.run('5', ['claude', '-p', 'Hello'])
          expect(output).toMatch(/Hello there.*anthropic +read[^\n]*0\.\d+/s)
          expect(lastCall().headers.authorization).toBe(`Bearer ${claudeAiOauth.accessToken}`)
          expect(JSON.stringify(lastCall().headers)).not.toContain('mgt_')
        } finally {
          await scene.close()
        }
      },
      SLOW_MS,
    )

    test(
      'of Gemini CLI is metered at Code Assist',
      async () => {
        const usageMetadata = { promptTokenCount: 1000, candidatesTokenCount: 500 }
        const candidates = [{ content: { role: 'model', parts: [{ text: 'Hello there.' }] }, finishReason: 'STOP' }]
        const calls: Untyped[] = []
        const service = await startOrigin(async (req, res) => {
          const body = Buffer.concat(await req.toArray()).toString()
          if (!req.url.includes('streamGenerate'))
            return res
              .setHeader('content-type', 'application/json')
              .end('{"currentTier":{"id":"free-tier"},"cloudaicompanionProject":"made-up"}')
          calls.push({ authorization: req.headers.authorization, ...JSON.parse(body) })
          res
            .setHeader('content-type', 'text/event-stream')
            .end(`data: ${JSON.stringify({ response: { candidates, usageMetadata } })}\n\n`)
        })
        // With its login in a file, it would first check that with Google.
        const scene = await startScene(USERS.at(-1), { GOOGLE_CLOUD_ACCESS_TOKEN: 'ya29.made-up' })
        try {
          scene.config.setIn(['models', 'code-assist', 'url'], service.url)
          scene.project.write('metegate.yaml', scene.config.toString())
          const { output } = await scene.run('5', ['gemini', '-m', 'gemini-2.5-pro', '-p', 'Hello'])
          expect(output).toMatch(/Hello there.*code-assist +read[^\n]*0\.00625 usd, 1500 tokens/s)
          expect(calls).toMatchObject([
            {
              authorization: 'Bearer ya29.made-up',
              request: { generationConfig: { maxOutputTokens: expect.any(Number) } },
            },
          ])
        } finally {
          service.close()
          await scene.close()
        }
      },
      SLOW_MS,
    )

    test(
      "of Codex is metered, and its renewal is saved in the user's file",
      async () => {
        const renewed = { id_token: ofChatGpt(4e9), access_token: ofChatGpt(4e9), refresh_token: 'second' }
        const issuer = await startOrigin((_, res) =>
          res.setHeader('content-type', 'application/json').end(JSON.stringify(renewed)),
        )
        const tokens = {
          id_token: ofChatGpt(1),
          access_token: ofChatGpt(1),
          refresh_token: 'first',
          account_id: 'made-up',
        }
        const login = JSON.stringify({ auth_mode: 'chatgpt', tokens, last_refresh: '2020-01-01T00:00:00Z' })
        const scene = await startScene(
          USERS.at(-1),
          { CODEX_REFRESH_TOKEN_URL_OVERRIDE: `${issuer.url}/oauth/token` },
          { '.codex/auth.json': login },
        )
        try {
          const { config, project } = scene
          config.setIn(['egress', 'hosts', issuer.host], {
            ...config.toJS().egress.hosts['auth.openai.com'],
            private: true,
          })
          config.setIn(['profiles', 'coding', 'allow', 'login'], {
            urls: [`${issuer.url}/oauth/token`],
            record_args: false,
          })
          config.setIn(['profiles', 'coding', 'sandbox'], { env: ['CODEX_REFRESH_TOKEN_URL_OVERRIDE'] })
          project.write('metegate.yaml', config.toString())
          const lastCall = converse(scene.provider, { text: 'Hello there.' })
          const { output } = await scene.run('5', ['codex', 'exec', 'Hello'])
          expect(output).toMatch(/Hello there.*chatgpt +read[^\n]*0\.\d+/s)
          expect(lastCall().headers.authorization).toBe(`Bearer ${renewed.access_token}`)
          expect(JSON.parse(project.read(join(project.home, '.codex/auth.json'))).tokens).toMatchObject(renewed)
        } finally {
          issuer.close()
          await scene.close()
        }
      },
      SLOW_MS,
    )
  })
})
