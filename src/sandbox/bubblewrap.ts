// Turns a sandbox's policy into a command for bubblewrap, which enforces it with Linux's namespaces.
import { statSync } from 'node:fs'
import { findTrustedProgram } from './host-paths.js'
import type { PathAccess } from './mounts.js'
import type { SandboxPolicy } from './policy.js'
import { seccompFilter } from './seccomp.js'

/** Where the agent sees the CA certificate and the other files that its variables name. */
export const FILES_INSIDE = '/run/metegate'
/** The descriptor of a command's first input. Those before it are the three standard streams and an IPC channel. */
export const FIRST_INPUT_FD = 4
export const CANNOT_CONFINE = 'Or pass --unconfined, and nothing will stop the agent from going round the gateway.'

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

/** Builds the command that enforces `policy`. The directory `files` is shown at `FILES_INSIDE`. */
export function bubblewrapCommand(bubblewrap: string, policy: SandboxPolicy, files: string): SandboxCommand {
  const inputs = [seccompFilter(process.arch, policy.unixSockets), ...policy.blankedFiles.values()]
  const blankedCopies = [...policy.blankedFiles.keys()].flatMap((path, index) => {
    const readOnlyMode = (statSync(path).mode & 0o555).toString(8).padStart(4, '0')
    return ['--perms', readOnlyMode, '--ro-bind-data', String(FIRST_INPUT_FD + 1 + index), path]
  })
  const argv = [
    ...[bubblewrap, '--unshare-all', '--cap-drop', 'ALL', '--die-with-parent', '--seccomp', String(FIRST_INPUT_FD)],
    ...policy.mounts.outermostFirst().flatMap(mountArguments),
    ...[...policy.homeLinks].flatMap(([path, target]) => ['--symlink', target, path]),
    ...blankedCopies,
    ...['--ro-bind', files, FILES_INSIDE, '--chdir', policy.cwd, '--'],
  ]
  return { argv, inputs }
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
