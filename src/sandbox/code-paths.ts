// The gateway and its MCP servers run outside the sandbox, with secrets. An agent that could change their code would too.
import { existsSync, lstatSync, realpathSync } from 'node:fs'
import { basename, delimiter, dirname, join, resolve } from 'node:path'
import { ancestors, type Mounts } from './mounts.js'
import type { Program } from './named-paths.js'
import { filesOfScript } from './node-script.js'

/** These look in their working directory for what to run, or for settings that name it. */
const RUNNERS =
  /^(npx|npm|pnp[mx]|yarn|bunx?|deno|tsx|ts-node|uvx?|pipx|poetry|pdm|go|cargo|make|dotnet|mvn|gradle|bundle|env)$/
/** These do so only with one of the flags below, or without a script. */
const INTERPRETERS = /^(node|python[\d.]*|ruby|perl|php|java|(ba|da|z)?sh)$/
const LOADING_FLAG = /^(-[a-z]?[cemrp]|--(eval|print|import|require|(experimental-)?loader)(=.*)?)$/
/** What follows is a project to run. */
const PROJECT_FLAG = /^--(directory|project|prefix|from|manifest-path)$/
const SCRIPT = /\.([cm]?[jt]s|py|rb|pl|php|sh|jar|dll)$/
const LIBRARY_PATHS = ['NODE_PATH', 'PYTHONPATH', 'CLASSPATH', 'RUBYLIB']
/** Each marks the top of a package, or of a virtual environment. */
const MANIFESTS = [
  'package.json',
  'pyproject.toml',
  'requirements.txt',
  'pyvenv.cfg',
  'go.mod',
  'Cargo.toml',
  'Gemfile',
]

/** The directories and files that hold a server's code and that the agent could write. Some may not exist yet. */
export function codeOf(server: Program, mounts: Mounts): string[] {
  const directories = searched(server)
  const missing = directories.filter((path) => !existsSync(path))
  const script = scriptAtTop(server, mounts)
  const present = [...directories, ...(script ? [] : named(server))].filter((path) => existsSync(path))
  const packages = present.flatMap(bothEnds).flatMap((path) => packageOf(path, mounts))
  return [...packages, ...writable([...missing, ...(script ?? [])], mounts)]
}

/** The package of a plain `node SCRIPT` may be all that the agent can write. Then its files alone will do, if known. */
function scriptAtTop({ command: [program, script = '', ...args], cwd }: Program, mounts: Mounts): string[] | undefined {
  const path = resolve(cwd, script)
  const isNode = program === 'node' || program === process.execPath
  if (!isNode || !existsSync(path) || realpathSync(path) !== path || args.some((arg) => SCRIPT.test(arg)))
    return undefined
  const [top] = packageOf(path, mounts)
  const isAll = top !== undefined && mounts.accessTo(dirname(top)) !== 'write'
  const files = isAll ? filesOfScript(path) : undefined
  const modules = files?.filter((file) => basename(file) === 'node_modules') ?? []
  return files && [...files, ...modules.flatMap((directory) => modulesAbove(dirname(directory), mounts))]
}

/** Where Node looks for the dependencies of what is in `directory`. */
export function modulesAbove(directory: string, mounts: Mounts): string[] {
  const above = ancestors(directory).slice(1)
  const outermost = above.findLastIndex((each) => basename(each) === 'node_modules')
  return writable(above.slice(outermost + 1), mounts).map((each) => join(each, 'node_modules'))
}

function packageOf(path: string, mounts: Mounts): string[] {
  const around = writable(ancestors(lstatSync(path).isDirectory() ? path : dirname(path)), mounts)
  const modules = around.findLast((each) => basename(each) === 'node_modules')
  const hasManifest = (directory: string): boolean => MANIFESTS.some((name) => existsSync(join(directory, name)))
  // Without a manifest nothing says where its code ends.
  const top = modules ?? around.find(hasManifest) ?? around.at(-1)
  if (top === undefined) return []
  const isNode = modules !== undefined || existsSync(join(top, 'package.json'))
  return [top, ...(isNode ? modulesAbove(top, mounts) : [])]
}

function writable(directories: string[], mounts: Mounts): string[] {
  return directories.filter((each) => mounts.accessTo(each) === 'write')
}

/** A link counts both where it is and where it leads. */
function bothEnds(path: string): string[] {
  return [realpathSync(path), join(realpathSync(dirname(path)), basename(path))]
}

/** The directories that are searched for its program, up to the one that has it, and for its libraries. */
function searched({ command: [program = ''], cwd, env }: Program): string[] {
  const entries = (name: string): string[] => env[name]?.split(delimiter).map((entry) => resolve(cwd, entry)) ?? []
  const path = program.includes('/') ? [] : entries('PATH')
  const found = path.findIndex((directory) => existsSync(join(directory, program)))
  return [...(found < 0 ? path : path.slice(0, found + 1)), ...LIBRARY_PATHS.flatMap(entries)]
}

/** The files and directories that its command runs. */
function named({ command: [program = '', ...args], cwd }: Program): string[] {
  const words = args.flatMap((word) => (word.startsWith('--') ? word.split('=') : word))
  const scripts = words.filter((word, index) => SCRIPT.test(word) || PROJECT_FLAG.test(words[index - 1] ?? ''))
  const all = [...(program.includes('/') ? [program] : []), ...loadedBy(basename(program), args, cwd), ...scripts]
  return all.map((path) => resolve(cwd, path))
}

function loadedBy(program: string, args: string[], cwd: string): string[] {
  if (RUNNERS.test(program)) return ['.']
  if (!INTERPRETERS.test(program)) return []
  const at = args.findIndex((word) => !word.startsWith('-'))
  const script = args[at]
  const isPlain = script !== undefined && !args.slice(0, at).some((flag) => LOADING_FLAG.test(flag))
  return isPlain && existsSync(resolve(cwd, script)) ? [script] : ['.']
}
