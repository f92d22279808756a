// Finds where this user's package managers and git fetch from, by their own settings.
import { execFile } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { httpsFormOf } from '../../sandbox/git/private-config.js'

/** How long a program may take to print its settings. The value is a round guess. */
const PROGRAM_TIMEOUT_MS = 20_000
const URLS = /https?:\/\/[^\s'",|]+/g
/** pip's settings do not show its default index, so pip is asked for that. */
const PIP_DEFAULTS =
  'from pip._internal.models.index import PyPI as p; print(p.simple_url, "https://" + p.file_storage_domain)'

/** Returns the origins that each installed package manager uses, without any user name or password. */
export async function findRegistries(project: string): Promise<Map<string, URL[]>> {
  const [npm, pip, go] = await Promise.all([
    npmSettings(project),
    pipSettings(),
    outputOf('go', ['env', 'GOPROXY'], homedir()),
  ])
  const found = Object.entries({ npm, pip, go, cargo: cargoSettings(project) })
  return new Map(
    found.map(([name, text]): [string, URL[]] => [name, originsIn(text)]).filter(([, urls]) => urls.length > 0),
  )
}

/** Returns GitHub and the hosts of the project's remotes. A remote that uses SSH is given as its https origin. */
export async function findGitHosts(project: string): Promise<URL[]> {
  const remotes = await outputOf('git', ['remote', '-v'], project)
  return originsIn(['https://github.com', ...remotes.split(/\s/).map((word) => httpsFormOf(word) ?? word)].join(' '))
}

async function npmSettings(project: string): Promise<string> {
  const all = await outputOf('npm', ['config', 'list', '--json'], project)
  return (all.match(/^\s*"(@[^"]+:)?registry": .*/gm) ?? []).join('\n')
}

async function pipSettings(): Promise<string> {
  const settings =
    (await outputOf('python3', ['-m', 'pip', 'config', 'list'], homedir())).match(/^.*index-url=.*/gm) ?? []
  const ownIndex = settings.some((line) => line.includes('.index-url='))
  const defaults = ownIndex ? '' : await outputOf('python3', ['-c', PIP_DEFAULTS], homedir())
  return [...settings, defaults].join('\n').replaceAll('\\n', ' ')
}

function cargoSettings(project: string): string {
  const folders = [join(project, '.cargo'), process.env.CARGO_HOME || join(homedir(), '.cargo')]
  const files = folders.map((folder) => join(folder, 'config.toml'))
  const settings = files.filter((file) => existsSync(file)).map((file) => readFileSync(file, 'utf8'))
  return (settings.join('\n').match(/^\s*(registry|index)\s*=.*/gm) ?? []).join('\n')
}

function originsIn(text: string): URL[] {
  const origins = (text.match(URLS) ?? []).filter((url) => URL.canParse(url)).map((url) => new URL(url).origin)
  return [...new Set(origins)].map((origin) => new URL(origin))
}

/** Returns a program's standard output, or an empty string if it fails or is not installed. */
export function outputOf(
  program: string,
  args: string[],
  cwd: string,
  more: { input?: string; env?: NodeJS.ProcessEnv } = {},
): Promise<string> {
  const env = { ...process.env, npm_config_update_notifier: 'false', ...more.env }
  return new Promise((resolve) =>
    execFile(program, args, { cwd, env, timeout: PROGRAM_TIMEOUT_MS }, (error, stdout) => resolve(error ? '' : stdout))
      .stdin?.on('error', () => undefined)
      .end(more.input),
  )
}
