// A user's machine for a real agent: a home of its own, a clone with the coding preset, and mocks on loopback.
import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { parseDocument } from 'yaml'
import { Project } from '../cli/project.js'
import { PASSWORD, startForge } from '../sandbox/forge.js'
import { startProvider } from '../support/provider.js'
import { INSTALL } from './agents.js'

export const KEY = 'sk-made-up-0123456789abcdefghij'
const SELF_TEST = `const server = require('node:http').createServer((_, res) => res.end('served ' + 6 * 7))
server.listen(0, '127.0.0.1', async () => {
  console.log(await (await fetch('http://localhost:' + server.address().port)).text())
  process.exit()
})`

/** A clone with the coding preset, whose model and scope name only the mocks. `files` go into the home directory. */
export async function startScene(user, env, files = {}) {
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
  const desk = { command: process.execPath, args: [join(project.home, 'desk/main.cjs')] }
  project.write('.mcp.json', JSON.stringify({ mcpServers: { desk } }))
  const { paste } = await project.json(['init', '--preset', 'coding', '--yes'])

  /** @type {Untyped} */
  const config = parseDocument(project.read('metegate.yaml'))
  config.set('listen', { gateway: 0, admin: 0 })
  for (const name in config.toJS().models) config.setIn(['models', name, 'url'], provider.url)
  for (const name of ['packages', 'git', 'login']) config.deleteIn(['profiles', 'coding', 'allow', name])
  // A push then passes only if the agent's own traffic has left the record clean.
  config.setIn(['profiles', 'coding', 'allow', 'push', 'ttl'], '1s')
  project.write('metegate.yaml', config.toString())
  const asUser = user === process.getuid?.() ? {} : { uid: user, gid: user }
  execFileSync('chown', ['-R', `${user}`, project.dir, project.home])
  execFileSync('chmod', ['755', project.root])
  return {
    project,
    provider,
    config,
    /** The MCP entries that `init` printed, by their names. */
    entries: paste[0].json.mcpServers,
    remoteFile: (name) => String(git(`--git-dir ${remote} show ${name}`)),
    async run(budget, argv) {
      const result = await project.cli(['run', '--budget', budget, '--', ...argv], {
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
export function converse(provider, ...replies) {
  provider.calls = []
  const aside = { text: '{"complexity_reasoning": "", "complexity_score": 1, "next_speaker": "user", "reasoning": ""}' }
  const isMain = ({ bytes, body }) =>
    !body?.generationConfig?.responseJsonSchema && /"(Bash|bash|exec|exec_command|run_shell_command)"/.test(bytes)
  provider.reply = (call) => (isMain(call) ? (replies.shift() ?? { text: 'Nothing more.' }) : aside)
  return () => provider.calls.filter(isMain).at(-1)
}
