// Turns a sandbox's policy into a command for bubblewrap, which enforces it with Linux's namespaces.
import { type ChildProcess, spawnSync } from 'node:child_process'
import { existsSync, realpathSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { Writable } from 'node:stream'
import type { PrivateGitConfig } from './git/private-config.js'
import { findTrustedProgram } from './host-paths.js'
import type { Mounts, PathAccess } from './mounts.js'
import type { NetworkPlan } from './network/plan.js'
import { seccompFilter } from './seccomp.js'
import type { TrustStores } from './trust/stores.js'

/** Where the agent sees the CA certificate and the other files that its variables name. */
export const FILES_INSIDE = '/run/metegate'
const SPARE_DIRECTORY = '/run/metegate-spare'
/** What `remounter.ts` mounts on a file that was replaced. A mount's source must be in the same sandbox. */
export const SPARE_COPIES = {
  /** Each blanked copy is below this directory, at the path of its file. */
  blanked: join(SPARE_DIRECTORY, 'blanked'),
  emptyDirectory: join(SPARE_DIRECTORY, 'empty'),
  unreadableFile: join(SPARE_DIRECTORY, 'unreadable'),
}
/** The descriptor of a command's first input. Those before it are the three standard streams and an IPC channel. */
const FIRST_INPUT_FD = 4
export const CANNOT_CONFINE = 'Or pass --unconfined, and nothing will stop the agent from going round the gateway.'

/** These hide the machine's processes, and take away the right to undo a mount. */
const OWN_PROCESSES = ['--unshare-user', '--unshare-pid', '--cap-drop', 'ALL']
/** The whole file system as it is, with a `/proc` that shows only the sandbox. */
const WHOLE_MACHINE = ['--dev-bind', '/', '/', '--proc', '/proc']
/** Limits the trial of bubblewrap, which takes milliseconds. */
const TRIAL_TIMEOUT_MS = 10_000

/** What a sandbox shows of this machine. `policy.ts` decides that for an agent, and `server-policy.ts` for a server. */
export interface FilePolicy {
  cwd: string
  mounts: Mounts
  unixSockets: boolean
  homeLinks: Map<string, string>
  blankedFiles: Map<string, Buffer>
}

/** A command that confines the command which is appended to it. */
export interface SandboxCommand {
  argv: string[]
  /** What to write to each of its descriptors from `FIRST_INPUT_FD` on. */
  inputs: Buffer[]
}

/** Returns the path of `bwrap`, or throws an error that says how to get it. */
export function findBubblewrap(): string {
  if (process.platform !== 'linux') {
    throw new Error(
      `An agent can be confined only on Linux. Use a Linux VM, or a container with \`metegate env\`.\n${CANNOT_CONFINE}`,
    )
  }
  const found = findTrustedProgram('bwrap')
  if (found !== undefined) return found
  throw new Error(
    'Confining an agent takes bubblewrap, which is not installed: `apt install bubblewrap` or ' +
      `\`dnf install bubblewrap\`.\n${CANNOT_CONFINE}`,
  )
}

/** What a sandbox needs so that its clients reach the gateway with no settings. */
export interface GatewayAccess {
  /** The directory to show at `FILES_INSIDE`. */
  files: string
  network: NetworkPlan
  trust: TrustStores
  git?: PrivateGitConfig | undefined
  /** The arguments that mount an agent's own directories in place of empty ones, by their paths. */
  agentMounts?: Map<string, string[]> | undefined
  /** Whether the sandbox gets the `SPARE_COPIES`. */
  hasSpareCopies?: boolean
}

/** Builds the command that enforces `policy`. */
export function bubblewrapCommand(bubblewrap: string, policy: FilePolicy, access: GatewayAccess): SandboxCommand {
  const { inputs, input, readOnlyCopy } = commandInputs()
  const { files, network, trust, git, agentMounts, hasSpareCopies } = access
  const { chromium } = trust
  const argv = [
    ...networkNamespace(bubblewrap, network),
    ...[bubblewrap, '--unshare-all', '--share-net', '--unshare-user', '--cap-drop', 'ALL', '--die-with-parent'],
    ...['--uid', String(process.getuid?.()), '--gid', String(process.getgid?.())],
    ...['--seccomp', input(seccompFilter(process.arch, policy.unixSockets))],
    ...policy.mounts.outermostFirst().flatMap((rule) => agentMounts?.get(rule[0]) ?? mountArguments(rule)),
    ...[...policy.homeLinks].flatMap(([path, target]) => ['--symlink', target, path]),
    ...[...policy.blankedFiles].flatMap(([path, bytes]) => (path === git?.original ? [] : readOnlyCopy(path, bytes))),
    ...[...network.files].flatMap(([path, text]) => (existsSync(path) ? readOnlyCopy(path, Buffer.from(text)) : [])),
    ...[...trust.replaced].flatMap(([path, copy]) => ['--ro-bind', copy, path]),
    ...(chromium ? ['--tmpfs', chromium.directory, '--file', input(chromium.contents), chromium.path] : []),
    ...(hasSpareCopies ? spareCopyArguments(policy, input) : []),
    ...(git?.mounts ?? []),
    ...['--ro-bind', files, FILES_INSIDE, '--chdir', policy.cwd, '--'],
  ]
  return { argv, inputs }
}

/** Builds the command for a server that is kept only from the gateway. It has the machine's network and sockets. */
export function openServerCommand(bubblewrap: string, { mounts, blankedFiles, cwd }: FilePolicy): SandboxCommand {
  const { inputs, readOnlyCopy } = commandInputs()
  const bind = (path: string): string[] => ['--dev-bind', path, path]
  const pins = mounts.pins()
  const argv = [
    ...[bubblewrap, ...OWN_PROCESSES, ...WHOLE_MACHINE],
    // No file can be renamed from one mount to another, so the pins are covered by a mount of their topmost directory.
    // A directory still cannot be renamed while a covered mount is on it.
    ...[...pins, ...pins.filter((path) => dirname(path) === '/')].flatMap(bind),
    ...mounts.outermostFirst([]).flatMap((mount) => (mount[0] === '/' ? [] : mountArguments(mount))),
    ...[...blankedFiles].flatMap(([path, bytes]) => readOnlyCopy(path, bytes)),
    ...['--chdir', cwd, '--'],
  ]
  return { argv, inputs }
}

/** Builds the command for a server that has no network at all. */
export function offlineServerCommand(bubblewrap: string, { mounts, blankedFiles, cwd }: FilePolicy): SandboxCommand {
  const { inputs, input, readOnlyCopy } = commandInputs()
  const argv = [
    ...[bubblewrap, '--unshare-all', ...OWN_PROCESSES, '--seccomp', input(seccompFilter(process.arch, false))],
    ...mounts.outermostFirst().flatMap(mountArguments),
    ...[...blankedFiles].flatMap(([path, bytes]) => readOnlyCopy(path, bytes)),
    ...['--chdir', cwd, '--'],
  ]
  return { argv, inputs }
}

/** The result of the trial, which is made once in a process. */
let trial: { problem: string | undefined } | undefined

/** Why bubblewrap cannot confine a server on this machine, if it cannot. */
export function whyBubblewrapFails(): string | undefined {
  trial ??= { problem: tryBubblewrap() }
  return trial.problem
}

function tryBubblewrap(): string | undefined {
  if (process.platform !== 'linux') return 'confinement needs Linux'
  const bubblewrap = findTrustedProgram('bwrap')
  if (bubblewrap === undefined)
    return 'bubblewrap is not installed (`apt install bubblewrap` or `dnf install bubblewrap`)'
  const args = [...OWN_PROCESSES, ...WHOLE_MACHINE, '--', '/bin/sh', '-c', ':']
  const { status, stderr } = spawnSync(bubblewrap, args, { env: {}, encoding: 'utf8', timeout: TRIAL_TIMEOUT_MS })
  if (status === 0) return undefined
  return `bubblewrap does not work here, and needs unprivileged user namespaces (${stderr?.trim().split('\n')[0]})`
}

/** Collects what a command reads from its descriptors. `input` adds one, and gives its number. */
function commandInputs(): {
  inputs: Buffer[]
  input(contents: Buffer): string
  readOnlyCopy(path: string, contents: Buffer): string[]
} {
  const inputs: Buffer[] = []
  const input = (contents: Buffer): string => String(FIRST_INPUT_FD + inputs.push(contents) - 1)
  const readOnlyCopy = (path: string, contents: Buffer): string[] => {
    return ['--perms', readOnlyModeOf(path), '--ro-bind-data', input(contents), realpathSync(path)]
  }
  return { inputs, input, readOnlyCopy }
}

function readOnlyModeOf(path: string): string {
  return (statSync(path).mode & 0o555).toString(8).padStart(4, '0')
}

function spareCopyArguments({ blankedFiles }: FilePolicy, input: (contents: Buffer) => string): string[] {
  const { blanked, emptyDirectory, unreadableFile } = SPARE_COPIES
  const file = (path: string, mode: string, contents: Buffer): string[] => [
    '--perms',
    mode,
    '--file',
    input(contents),
    path,
  ]
  return [
    ...['--tmpfs', SPARE_DIRECTORY, '--dir', emptyDirectory, ...file(unreadableFile, '0000', Buffer.alloc(0))],
    ...[...blankedFiles].flatMap(([path, bytes]) => file(join(blanked, path), readOnlyModeOf(path), bytes)),
    ...['--remount-ro', SPARE_DIRECTORY],
  ]
}

/** Writes a command's inputs to the process that runs it. */
export function writeInputs({ stdio }: ChildProcess, inputs: Buffer[]): void {
  for (const [index, pipe] of (stdio ?? []).slice(FIRST_INPUT_FD).entries()) {
    if (pipe instanceof Writable) pipe.on('error', () => undefined).end(inputs[index])
  }
}

/**
 * A command that makes a network namespace, sets it up as that namespace's root, and runs the command that follows in
 * it. The sandbox proper is nested inside, where it has the user's own id again and no say over the network.
 * `CAP_SETFCAP` is what lets the nested one map its user to this root.
 */
function networkNamespace(bubblewrap: string, { addresses }: NetworkPlan): string[] {
  const ip = findTrustedProgram('ip') ?? '/usr/sbin/ip'
  const script = [
    'echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start || exit',
    // Without `ip`, a host that is named by its address is reached only by clients that use the proxy.
    ...addresses.map((address) => `"$0" address add ${address} dev lo 2> /dev/null`),
    'exec "$@"',
  ]
  return [
    ...[bubblewrap, '--unshare-user', '--unshare-net', '--uid', '0', '--gid', '0', '--die-with-parent'],
    ...['--cap-drop', 'ALL', '--cap-add', 'CAP_NET_ADMIN', '--cap-add', 'CAP_SETFCAP', '--dev-bind', '/', '/'],
    ...['--', '/bin/sh', '-c', script.join('\n'), ip],
  ]
}

function mountArguments([path, access]: [string, PathAccess]): string[] {
  if (path === '/') return [access === 'write' ? '--bind' : '--ro-bind', '/', '/', '--dev', '/dev', '--proc', '/proc']
  if (access === 'read') return ['--ro-bind-try', path, path]
  if (access === 'write') return ['--bind', path, path]
  if (access === 'private') return ['--tmpfs', path]
  const hidden = statSync(path, { throwIfNoEntry: false })
  if (hidden === undefined) return []
  return hidden.isDirectory() ? ['--tmpfs', path, '--remount-ro', path] : ['--ro-bind', '/dev/null', path]
}
