// Where this user's package managers and git fetch from, by their own settings.
import { execFile } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'

const ASK_TIMEOUT_MS = 20_000
const URLS = /https?:\/\/[^\s'",|]+/g
/** pip's settings do not show its default index, so pip is asked for that. */
const PIP_DEFAULTS =
  'from pip._internal.models.index import PyPI as p; print(p.simple_url, "https://" + p.file_storage_domain)'

/** The origins of each package manager that is installed. A user name or password in a setting is left behind. */
export async function findRegistries(project: string): Promise<Map<string, URL[]>> {
  const [npm, pip, go] = await Promise.all([
    npmSettings(project),
    pipSettings(),
    output('go', ['env', 'GOPROXY'], homedir()),
  ])
  const found = Object.entries({ npm, pip, go, cargo: cargoSettings(project) })
  return new Map(
    found.map(([name, text]): [string, URL[]] => [name, originsIn(text)]).filter(([, urls]) => urls.length > 0),
  )
}

/** Those of the project's remotes, reached over https whichever way the remote is written. */
export async function findGitHosts(project: string): Promise<URL[]> {
  const remotes = await output('git', ['remote', '-v'], project)
  const overSsh = [...remotes.matchAll(/\s(?:ssh:\/\/)?[\w.-]+@([\w-]+(?:\.[\w-]+)+)[:/]/g)].map(
    ([, host]) => `https://${host}`,
  )
  return originsIn(['https://github.com', remotes, ...overSsh].join(' '))
}

async function npmSettings(project: string): Promise<string> {
  const all = await output('npm', ['config', 'list', '--json'], project)
  return (all.match(/^\s*"(@[^"]+:)?registry": .*/gm) ?? []).join('\n')
}

async function pipSettings(): Promise<string> {
  const settings =
    (await output('python3', ['-m', 'pip', 'config', 'list'], homedir())).match(/^.*index-url=.*/gm) ?? []
  const ownIndex = settings.some((line) => line.includes('.index-url='))
  const defaults = ownIndex ? '' : await output('python3', ['-c', PIP_DEFAULTS], homedir())
  return [...settings, defaults].join('\n').replaceAll('\\n', ' ')
}

function cargoSettings(project: string): string {
  const files = [join(project, '.cargo'), process.env.CARGO_HOME || join(homedir(), '.cargo')].map((folder) =>
    join(folder, 'config.toml'),
  )
  const settings = files.filter((file) => existsSync(file)).map((file) => readFileSync(file, 'utf8'))
  return (settings.join('\n').match(/^\s*(registry|index)\s*=.*/gm) ?? []).join('\n')
}

function originsIn(text: string): URL[] {
  const origins = (text.match(URLS) ?? []).filter((url) => URL.canParse(url)).map((url) => new URL(url).origin)
  return [...new Set(origins)].map((origin) => new URL(origin))
}

/** Nothing, if the program is not installed. */
function output(program: string, args: string[], cwd: string): Promise<string> {
  const env = { ...process.env, npm_config_update_notifier: 'false' }
  return new Promise((resolve) =>
    execFile(program, args, { cwd, env, timeout: ASK_TIMEOUT_MS }, (error, stdout) => resolve(error ? '' : stdout)),
  )
}
