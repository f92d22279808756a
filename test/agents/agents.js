// The agents that `npm run test:agents` runs, and how each is driven. The manual gives the same versions.
import { execFileSync } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { stringify as toToml } from 'smol-toml'

export const INSTALL = process.env.METEGATE_TEST_AGENTS || join(tmpdir(), 'metegate-agents')

const asJson = (mcpServers) => JSON.stringify({ mcpServers })
const asToml = (servers) => toToml({ mcp_servers: servers })
const asOpencode = (servers) => {
  const local = ([name, { command, args }]) => [name, { type: 'local', command: [command, ...args] }]
  return JSON.stringify({ mcp: Object.fromEntries(Object.entries(servers).map(local)) })
}

/**
 * `shell` and `tool` are what a model says to run a command, and to call the tool `note` of the server `desk`.
 * `serverLists` are the user's and the project's files that list MCP servers, each with what writes its text.
 */
export const AGENTS = [
  {
    command: 'claude',
    package: '@anthropic-ai/claude-code',
    version: '2.1.358',
    provider: 'anthropic',
    start: ['--dangerously-skip-permissions', '-p'],
    resume: ['--continue', '-p'],
    shell: (command) => ({ name: 'Bash', input: { command } }),
    tool: { name: 'mcp__desk__note' },
    serverLists: { '~/.claude.json': asJson, '.mcp.json': asJson },
  },
  {
    command: 'codex',
    package: '@openai/codex',
    version: '0.177.4',
    provider: 'openai',
    start: ['exec'],
    resume: ['exec', 'resume', '--last'],
    shell: (cmd) => ({ name: 'exec_command', input: { cmd, yield_time_ms: 30_000 } }),
    tool: { name: 'note', namespace: 'mcp__desk' },
    serverLists: { '~/.codex/config.toml': asToml, '.codex/config.toml': asToml },
  },
  {
    command: 'gemini',
    package: '@google/gemini-cli',
    version: '0.72.0',
    provider: 'gemini',
    start: ['--yolo', '-p'],
    resume: ['--resume', 'latest', '-p'],
    shell: (command) => ({ name: 'run_shell_command', input: { command } }),
    tool: { name: 'mcp_desk_note' },
    serverLists: { '~/.gemini/settings.json': asJson, '.gemini/settings.json': asJson },
  },
  {
    command: 'opencode',
    package: 'opencode-ai',
    version: '1.19.5',
    provider: 'anthropic',
    start: ['run'],
    resume: ['run', '--continue'],
    shell: (command) => ({ name: 'bash', input: { command, description: 'Test and push' } }),
    tool: { name: 'desk_note' },
    serverLists: { '~/.config/opencode/opencode.json': asOpencode, 'opencode.json': asOpencode },
  },
]

/** Installs the agents outside the project. Their install scripts start them, so those run with no network. */
export function installAgents() {
  const missing = AGENTS.filter((agent) => {
    const manifest = join(INSTALL, 'node_modules', agent.package, 'package.json')
    return !existsSync(manifest) || JSON.parse(readFileSync(manifest, 'utf8')).version !== agent.version
  })
  if (missing.length === 0) return
  const wanted = AGENTS.map((agent) => `${agent.package}@${agent.version}`)
  execFileSync('npm', ['install', '--prefix', INSTALL, '--ignore-scripts', '--no-audit', '--no-fund', ...wanted])
  const offline = [
    '--unshare-all',
    '--ro-bind',
    '/',
    '/',
    '--dev',
    '/dev',
    '--proc',
    '/proc',
    '--bind',
    INSTALL,
    INSTALL,
  ]
  const env = { PATH: process.env.PATH, HOME: INSTALL, TMPDIR: INSTALL }
  execFileSync('bwrap', [...offline, 'npm', 'rebuild', '@anthropic-ai/claude-code', 'opencode-ai'], {
    cwd: INSTALL,
    env,
  })
}
