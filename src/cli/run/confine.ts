// What a confined agent may see and change, as a bubblewrap command.
import { existsSync, mkdirSync, readFileSync, readlinkSync, realpathSync, statSync } from 'node:fs'
import { homedir, tmpdir } from 'node:os'
import { delimiter, dirname, isAbsolute, join, relative, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { type ConfigSource, stateHome } from '../../config/source.js'
import { knownStateDirs } from '../../config/state-dirs.js'
import { projectHostFiles, userHostFiles } from '../init/hosts.js'
import { tell } from '../output.js'
import { isWithin, Mounts } from './mounts.js'
import { seccompFilter } from './seccomp.js'
import type { KnownSecrets } from './secrets.js'
import { entriesOf, survey } from './survey.js'

export const FILES_INSIDE = '/run/metegate'
/** The launcher gives standard input, output and error, its channel, and then one descriptor for each input. */
const FIRST_INPUT = 4
const MAX_BLANKED_COPIES = 100
const BUILD = fileURLToPath(new URL('../..', import.meta.url))

/** In the home directory. */
const CACHES = ['.cache', '.npm']
const CREDENTIALS = [
  ...['.ssh', '.gnupg', '.aws', '.azure', '.kube', '.docker', '.netrc', '.git-credentials', '.pgpass'],
  ...['.password-store', '.config/gh', '.config/gcloud', '.local/share/keyrings'],
  ...['.mozilla', '.config/google-chrome', '.config/chromium'],
]

export const CANNOT_CONFINE = 'Or pass --unconfined, and nothing will stop the agent from going round the gateway.'

export interface Confinement {
  read?: string[]
  write?: string[]
  unixSockets?: boolean
}

interface Plan extends Confinement {
  argv: string[]
  source: ConfigSource | undefined
  secrets: KnownSecrets
  /** The directory to show at `FILES_INSIDE`. */
  files: string
}

/** A command to put before another, and what it reads from its further descriptors. */
export interface Sandbox {
  argv: string[]
  inputs: Buffer[]
}

export function findBubblewrap(): string {
  if (process.platform !== 'linux') {
    throw new Error(
      `An agent can be confined only on Linux. Use a Linux VM, or a container with \`metegate env\`.\n${CANNOT_CONFINE}`,
    )
  }
  // npm puts the project's own `node_modules/.bin` first, where an earlier agent could have left anything.
  const trusted = searchPath().filter((directory) => !directory.includes('node_modules'))
  const found = trusted.map((directory) => join(directory, 'bwrap')).find((path) => existsSync(path))
  if (found !== undefined) return found
  throw new Error(
    'Confining an agent takes bubblewrap, which is not installed: `apt install bubblewrap` or ' +
      `\`dnf install bubblewrap\`.\n${CANNOT_CONFINE}`,
  )
}

export function confine(bubblewrap: string, plan: Plan): Sandbox {
  const { source, secrets, unixSockets = false } = plan
  const [cwd, home] = [realpathSync('.'), existsSync(homedir()) ? realpathSync(homedir()) : '/']
  const [read, write] = [(plan.read ?? []).map(existing), (plan.write ?? []).map(existing)]
  const mounts = new Mounts()
  for (const path of ['/tmp', '/var/tmp', '/run', tmpdir()]) mounts.set(path, 'private')
  if (cwd !== '/') mounts.set(cwd, 'write')
  const links = home === '/' ? [] : mountHome(mounts, home, isWithin(home, cwd) && cwd !== '/')
  for (const path of [process.execPath, BUILD, source?.file ?? [], plan.argv, searchPath()].flat()) mounts.reveal(path)
  for (const path of read) mounts.set(path, 'read')
  for (const path of write) mounts.set(path, 'write')
  for (const path of CREDENTIALS.map((name) => join(home, name))) {
    if (![...read, ...write].some((asked) => isWithin(asked, path))) mounts.restrict(path, 'hidden')
  }

  const nearby = [cwd, ...(source ? [realpathSync(dirname(source.file))] : []), ...write, ...read]
  const atHome = entriesOf(home).map(({ name }) => join(home, name))
  const likely = [source?.file ?? [], plan.argv, projectHostFiles(cwd), userHostFiles(), atHome].flat()
  const findings = survey(
    nearby.filter((path) => path !== '/'),
    likely,
    secrets,
  )
  const homes = [stateHome(process.env), stateHome({})]
  // It is made now, so that a gateway which starts during the run is out of sight too.
  mkdirSync(stateHome(process.env), { recursive: true, mode: 0o700 })
  const states = [source?.stateDir() ?? [], homes, homes.flatMap(knownStateDirs), findings.stateDirs].flat()
  for (const path of [...states, ...(unixSockets ? hostSockets() : [])]) mounts.restrict(path, 'hidden')
  if (!mounts.shows(cwd))
    throw new Error(`The agent cannot work in ${cwd}, which is kept from agents. Run it elsewhere.`)
  for (const path of [BUILD, process.execPath, ...(source ? trustedFiles(source) : [])]) mounts.restrict(path, 'read')

  const inputs = [seccompFilter(process.arch, unixSockets)]
  const copies = [...findings.blanked].filter(([path]) => mounts.shows(path) && !read.includes(path))
  for (const [path] of copies.slice(MAX_BLANKED_COPIES)) mounts.restrict(path, 'hidden')
  const overlays = copies.slice(0, MAX_BLANKED_COPIES).flatMap(([path, bytes]) => {
    mounts.pinAbove(path)
    const mode = (statSync(path).mode & 0o555).toString(8).padStart(4, '0')
    return ['--perms', mode, '--ro-bind-data', String(FIRST_INPUT + inputs.push(bytes) - 1), path]
  })
  const inTree = copies.map(([path]) => path).filter((path) => isWithin(path, cwd))
  if (inTree.length > 0)
    tell([`Kept secrets from the agent in: ${inTree.map((path) => relative(cwd, path)).join(', ')}`])

  const argv = [
    ...[bubblewrap, '--unshare-all', '--cap-drop', 'ALL', '--die-with-parent', '--seccomp', String(FIRST_INPUT)],
    ...[...mounts.arguments(), ...links, ...overlays, '--ro-bind', plan.files, FILES_INSIDE, '--chdir', cwd, '--'],
  ]
  return { argv, inputs }
}

/** What is in the home directory can be read. What the agent adds there is private, unless it works there. */
function mountHome(mounts: Mounts, home: string, worksThere: boolean): string[] {
  if (!worksThere) mounts.set(home, 'private')
  const links: string[] = []
  for (const entry of entriesOf(home)) {
    const path = join(home, entry.name)
    if (entry.isSymbolicLink()) {
      if (!worksThere) links.push('--symlink', readlinkSync(path), path)
    } else if (CACHES.includes(entry.name) && entry.isDirectory()) mounts.set(path, 'private')
    else if (worksThere ? entry.name.startsWith('.') : mounts.accessTo(path) !== 'write') mounts.set(path, 'read')
  }
  return links
}

/** The config, and the files that it names: the gateway runs or believes those, so the agent must not change them. */
function trustedFiles(source: ConfigSource): string[] {
  const directory = dirname(source.file)
  const named = (value: unknown, from: string): string[] => {
    if (typeof value === 'string') return [resolve(from, value)]
    if (typeof value !== 'object' || value === null) return []
    const below = 'cwd' in value && typeof value.cwd === 'string' ? resolve(from, value.cwd) : from
    return Object.values(value).flatMap((item) => named(item, below))
  }
  const { profiles: _, ...rest } = source.data()
  return [source.file, ...named(rest, directory).filter((path) => existsSync(path) && statSync(path).isFile())]
}

function hostSockets(): string[] {
  return readFileSync('/proc/net/unix', 'utf8').match(/(?<= )\/.*/g) ?? []
}

function searchPath(): string[] {
  return (process.env.PATH ?? '').split(delimiter).filter((directory) => isAbsolute(directory))
}

function existing(path: string): string {
  if (!existsSync(path)) throw new Error(`There is no ${path} to give the agent.`)
  return realpathSync(path)
}
