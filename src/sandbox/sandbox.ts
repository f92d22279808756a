// What a confined agent may see and change, as a bubblewrap command.
import { existsSync, mkdirSync, readFileSync, readlinkSync, realpathSync, statSync } from 'node:fs'
import { homedir, tmpdir } from 'node:os'
import { dirname, join, relative } from 'node:path'
import { fileURLToPath } from 'node:url'
import { tell } from '../cli/terminal/output.js'
import { type ConfigSource, stateHome } from '../config/source.js'
import { knownStateDirs } from '../config/state-dirs.js'
import { codeOf, modulesAbove } from './code-paths.js'
import { committedAsTheyAre } from './committed.js'
import type { KnownSecrets } from './known-secrets.js'
import { projectHostFiles, userHostFiles } from './mcp-host-files.js'
import { isWithin, Mounts } from './mounts.js'
import type { NamedPaths } from './named-paths.js'
import { searchPath } from './search-path.js'
import { seccompFilter } from './seccomp.js'
import { entriesOf, scanForSecrets } from './secret-scan.js'

export const FILES_INSIDE = '/run/metegate'
/** The launcher gives standard input, output and error, its channel, and then one descriptor for each input. */
const FIRST_INPUT = 4
const MAX_BLANKED_COPIES = 100
const MAX_HOME_ENTRIES = 300
const BUILD = fileURLToPath(new URL('..', import.meta.url))

/** In the home directory. */
const CACHES = ['.cache', '.npm']
const CREDENTIALS = [
  ...['.ssh', '.gnupg', '.aws', '.azure', '.kube', '.docker', '.netrc', '.git-credentials', '.pgpass'],
  ...['.password-store', '.config/gh', '.config/gcloud', '.local/share/keyrings'],
  ...['.config/git/credentials', '.config/hub', '.config/glab-cli', '.config/op', '.config/rclone', '.config/doctl'],
  ...['.pypirc', '.cargo/credentials', '.cargo/credentials.toml', '.gem/credentials'],
  ...['.vault-token', '.terraform.d/credentials.tfrc.json', '.pulumi/credentials.json', '.oci', '.s3cfg', '.my.cnf'],
  ...['.bash_history', '.zsh_history', '.local/share/fish/fish_history', '.psql_history', '.mysql_history'],
  ...['.mozilla', '.thunderbird', '.config/google-chrome', '.config/chromium', '.config/microsoft-edge'],
  ...['.config/BraveSoftware', 'snap/firefox', 'snap/chromium', '.var/app'],
]
/** In the working directory. Each names programs that git runs later, unconfined, and no diff shows a change to it. */
const GIT_SETTINGS = ['.git/hooks', '.git/config']

export const CANNOT_CONFINE = 'Or pass --unconfined, and nothing will stop the agent from going round the gateway.'

export interface Confinement {
  read?: string[]
  write?: string[]
  unixSockets?: boolean
}

interface SandboxPlan extends Confinement {
  argv: string[]
  source: ConfigSource | undefined
  secrets: KnownSecrets
  /** The directory to show at `FILES_INSIDE`. */
  files: string
  named: NamedPaths
}

/** Real paths. */
interface Places {
  cwd: string
  home: string
  read: string[]
  write: string[]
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
  const { trusted } = searchPath()
  const found = trusted.map((directory) => join(directory, 'bwrap')).find((path) => existsSync(path))
  if (found !== undefined) return found
  throw new Error(
    'Confining an agent takes bubblewrap, which is not installed: `apt install bubblewrap` or ' +
      `\`dnf install bubblewrap\`.\n${CANNOT_CONFINE}`,
  )
}

export function confine(bubblewrap: string, plan: SandboxPlan): Sandbox {
  const { source, secrets, unixSockets = false } = plan
  const places: Places = {
    cwd: realpathSync('.'),
    home: existsSync(homedir()) ? realpathSync(homedir()) : '/',
    read: (plan.read ?? []).map(existing),
    write: (plan.write ?? []).map(existing),
  }
  const { cwd, home, read, write } = places
  const mounts = new Mounts()
  const { links, revealed } = show(mounts, plan, places)

  const trees = [cwd, ...(source ? [realpathSync(dirname(source.file))] : []), ...write, ...read, ...revealed]
  const atHome = entriesOf(home).map(({ name }) => join(home, name))
  const likely = [source?.file ?? [], plan.argv, projectHostFiles(cwd), userHostFiles(), atHome].flat()
  const { blanked, stateDirs, unsearched } = scanForSecrets(
    trees.filter((path) => path !== '/'),
    likely,
    secrets,
  )
  withhold(mounts, plan, places, stateDirs)
  hideUnsearched(mounts, places, unsearched)
  protect(mounts, plan, places)

  const inputs = [seccompFilter(process.arch, unixSockets)]
  const inSight = [...blanked].filter(([path]) => mounts.shows(path) && !read.includes(path))
  const copies = worthBlanking(inSight, cwd, source)
  for (const [path] of copies.slice(MAX_BLANKED_COPIES)) mounts.restrict(path, 'hidden')
  const overlays = copies.slice(0, MAX_BLANKED_COPIES).flatMap(([path, bytes]) => {
    mounts.pinAbove(path)
    const mode = (statSync(path).mode & 0o555).toString(8).padStart(4, '0')
    return ['--perms', mode, '--ro-bind-data', String(FIRST_INPUT + inputs.push(bytes) - 1), path]
  })
  const inTree = copies.flatMap(([path]) => (isWithin(path, cwd) ? relative(cwd, path) : []))
  if (inTree.length > 0) tell([`Kept secrets from the agent in: ${inTree.join(', ')} (--read FILE shows one)`])

  const argv = [
    ...[bubblewrap, '--unshare-all', '--cap-drop', 'ALL', '--die-with-parent', '--seccomp', String(FIRST_INPUT)],
    ...[...mounts.arguments(), ...links, ...overlays, '--ro-bind', plan.files, FILES_INSIDE, '--chdir', cwd, '--'],
  ]
  return { argv, inputs }
}

/**
 * Blanking what git holds would hide nothing, and the agent's next commit would record the blanks. A password as plain
 * as `postgres` is in many a source file. The config is blanked all the same, since secrets belong there.
 */
function worthBlanking(copies: [string, Buffer][], cwd: string, source: ConfigSource | undefined): [string, Buffer][] {
  const inTree = copies.flatMap(([path]) => (isWithin(path, cwd) ? relative(cwd, path) : []))
  const committed = committedAsTheyAre(cwd, inTree)
  if (committed.length > 0) tell([`A secret is in git, where the agent can read it: ${committed.join(', ')}`])
  const config = source && realpathSync(source.file)
  return copies.filter(([path]) => path === config || !committed.includes(relative(cwd, path)))
}

/** What the agent needs. Gives the arguments that make its home's links, and what its command brought into sight. */
function show(
  mounts: Mounts,
  { source, argv }: SandboxPlan,
  { cwd, home, read, write }: Places,
): Record<'links' | 'revealed', string[]> {
  for (const path of ['/tmp', '/var/tmp', '/run', tmpdir()]) mounts.set(path, 'private')
  if (cwd !== '/') mounts.set(cwd, 'write')
  const links = home === '/' ? [] : mountHome(mounts, home, isWithin(home, cwd) && cwd !== '/')
  for (const path of [process.execPath, BUILD, ...Object.values(searchPath()).flat()]) mounts.reveal(path)
  const revealed = [source?.file ?? [], argv].flat().flatMap((path) => mounts.reveal(path))
  for (const path of read) mounts.set(path, 'read')
  for (const path of write) mounts.set(path, 'write')
  return { links, revealed }
}

/** What the agent must not see, though it lies within what it is shown. */
function withhold(mounts: Mounts, plan: SandboxPlan, { cwd, home, read, write }: Places, stateDirs: string[]): void {
  const { source, named, unixSockets } = plan
  const homes = [stateHome(process.env), stateHome({})]
  const credentials = CREDENTIALS.map((name) => join(home, name))
  const hidden = [
    ...[source?.stateDir() ?? [], homes, homes.flatMap(knownStateDirs), stateDirs].flat(),
    ...credentials.filter((path) => ![...read, ...write].some((asked) => isWithin(asked, path))),
    ...[...named.files].flatMap(([setting, path]) => (setting.endsWith('.key_file') ? path : [])),
    ...plan.secrets.files,
    ...(unixSockets ? hostSockets() : []),
  ]
  for (const path of hidden) mounts.restrict(path, 'hidden')
  if (!mounts.shows(cwd)) throw new Error(`The agent cannot work in ${cwd}, which is kept from agents.`)
}

/** Hides what could not be searched for secrets, unless the agent works in it or is given a path in it. */
function hideUnsearched(mounts: Mounts, { cwd, read, write }: Places, unsearched: string[]): void {
  const real = new Set(unsearched.filter((path) => existsSync(path)).map((path) => realpathSync(path)))
  const given = [cwd, ...read, ...write]
  const hidden = [...real].filter((path) => mounts.shows(path) && !given.some((asked) => isWithin(asked, path)))
  for (const path of hidden) mounts.restrict(path, 'hidden')
  if (hidden.length > 0) tell([`Hid what cannot be searched for secrets: ${hidden.join(', ')} (--read PATH shows one)`])
}

/** Makes read-only what is run or believed outside the sandbox. Only `--write` opens a directory of code again. */
function protect(mounts: Mounts, { source, named }: SandboxPlan, { cwd, write }: Places): void {
  const code = new Map([...named.programs].map(([server, program]) => [server, codeOf(program, mounts)]))
  code.set('Metegate', modulesAbove(realpathSync(BUILD), mounts))
  const trusted = [BUILD, process.execPath, source?.file ?? [], ...named.files.values()].flat()
  const runLater = [...GIT_SETTINGS.map((name) => join(cwd, name)), ...projectHostFiles(cwd)]
  const notAsked = runLater.filter((path) => !write.some((asked) => asked !== cwd && isWithin(path, asked)))
  for (const path of [...trusted, ...notAsked]) mounts.restrict(path, 'read')
  for (const [owner, directories] of code) {
    for (const directory of directories.toSorted()) {
      if (write.includes(directory) || mounts.accessTo(directory) !== 'write' || !made(directory)) continue
      mounts.restrict(directory, 'read')
      const shown = relative(cwd, directory) || '.'
      const what = directory === cwd ? 'The working directory' : shown
      tell([
        `${what} is read-only: ${owner} loads code from there, outside the sandbox. ` +
          `Move it elsewhere, or trust the agent with \`--write ${shown}\`.`,
      ])
    }
  }
}

/** What is in the home directory can be read. What the agent adds there is private, unless it works there. */
function mountHome(mounts: Mounts, home: string, worksThere: boolean): string[] {
  const entries = entriesOf(home)
  // Each entry takes a mount of its own. A home with too many is read-only as a whole.
  const oneByOne = !worksThere && entries.length <= MAX_HOME_ENTRIES
  if (!worksThere) mounts.set(home, oneByOne ? 'private' : 'read')
  const links: string[] = []
  for (const entry of entries) {
    const path = join(home, entry.name)
    if (entry.isSymbolicLink()) {
      if (oneByOne) links.push('--symlink', readlinkSync(path), path)
    } else if (CACHES.includes(entry.name) && entry.isDirectory()) mounts.set(path, 'private')
    else if (worksThere ? entry.name.startsWith('.') : mounts.accessTo(path) === 'private') mounts.set(path, 'read')
  }
  return links
}

function hostSockets(): string[] {
  return readFileSync('/proc/net/unix', 'utf8').match(/(?<= )\/.*/g) ?? []
}

/** Only what exists can be made read-only. What we may not make, the agent may not either. */
function made(directory: string): boolean {
  if (existsSync(directory)) return true
  try {
    mkdirSync(directory, { recursive: true })
    return true
  } catch (error) {
    if (error instanceof Error && 'code' in error && (error.code === 'EACCES' || error.code === 'EROFS')) return false
    throw error
  }
}

function existing(path: string): string {
  if (!existsSync(path)) throw new Error(`There is no ${path} to give the agent.`)
  return realpathSync(path)
}
