import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { REDACTED } from '../../redaction/redactor.js'
import { findTrustedProgram } from '../host-paths.js'
import type { SandboxPolicy } from '../policy.js'
import { changedKeys, gitOutput, settingsIn } from './commands.js'
import { GIT_INSIDE, gitWrapper, WRAPPED_HOOKS } from './wrapper.js'

/** The sandbox has the private config here too, so that it can be mounted again if the real one is replaced. */
export const PRIVATE_CONFIG_INSIDE = '/run/metegate-git-config'
/** Bounds the calls of git at the end of a run. The value is a round guess. */
const MAX_KEPT_SETTINGS = 200
/** The agent wrote the copy, so its size is bounded before it is read. The value is a round guess. */
const MAX_CONFIG_BYTES = 2 ** 20
const UNREADABLE = 'all of them, as the file could not be read'
const TRACKING = /^branch\.[\w./+@-]+\.(remote|merge)$/
const BRANCH_REF = /^refs\/[\w./+@-]+$/

/**
 * The sandbox's own copy of the repository's config. Git can change all of it during the run. Afterwards only what
 * branches track is kept, since most other settings can name a program that git would run outside the sandbox.
 */
export class PrivateGitConfig {
  private readonly directory = mkdtempSync(join(tmpdir(), 'metegate-git-'))
  private readonly copy = join(this.directory, 'config')
  /** The path of the real config. */
  readonly original: string
  private readonly initial: string

  /** `remotes` are the https URLs at which the gateway has repositories. Their SSH spellings are led there. */
  static open(policy: SandboxPolicy, remotes: string[], proxy: URL): PrivateGitConfig | undefined {
    const common = policy.repository?.common
    const onPath = findTrustedProgram('git')
    if (common === undefined || onPath === undefined) return undefined
    const [git, file] = [realpathSync(onPath), join(common, 'config')]
    const isProtected = policy.mounts.accessTo(common) === 'write' && policy.mounts.accessTo(file) === 'read'
    // A git that is installed elsewhere may find its libraries by its own path, and so cannot be moved.
    return isProtected && git.startsWith('/usr/')
      ? new PrivateGitConfig(git, common, policy, remotes, proxy)
      : undefined
  }

  private constructor(
    private readonly git: string,
    common: string,
    policy: SandboxPolicy,
    remotes: string[],
    proxy: URL,
  ) {
    this.original = join(common, 'config')
    const shown = String(policy.blankedFiles.get(this.original) ?? readFileSync(this.original))
    const withoutLogins = shown.replace(/(?<=:\/\/)[^/@\s]*@/g, (login) => (login.includes(REDACTED) ? '' : login))
    // Git would hand the proxy's login to the user's credential helper, which cannot save it here and prints an error.
    const noHelper = `[credential "${proxy.origin}"]\n\thelper =\n`
    // A collection fails on the other worktrees, which are read-only, and would leave a warning for the user's git.
    const noCollection = '[gc]\n\tauto = 0\n'
    const added = [noHelper, noCollection, ...remotes.map((url) => sshRewrites(url, shown))]
    this.initial = `${withoutLogins.replaceAll(REDACTED, '')}\n${added.join('')}`
    writeFileSync(this.copy, this.initial)
    writeFileSync(join(this.directory, 'wrapper'), gitWrapper(common), { mode: 0o755 })
    writeFileSync(join(this.directory, 'git'), '')
    mkdirSync(join(this.directory, 'hooks'))
    for (const hook of WRAPPED_HOOKS) symlinkSync('../wrapper', join(this.directory, 'hooks', hook))
  }

  /** Arguments for bubblewrap, which follow all its other mounts. */
  get mounts(): string[] {
    return [
      ...['--ro-bind', this.directory, GIT_INSIDE, '--ro-bind', this.git, join(GIT_INSIDE, 'git')],
      ...['--ro-bind', join(this.directory, 'wrapper'), this.git, '--bind', this.copy, this.original],
      ...['--bind', this.copy, PRIVATE_CONFIG_INSIDE],
    ]
  }

  /** Call this once the sandbox has ended. It keeps the changes to tracking, and returns the keys of the others. */
  close(): string[] {
    try {
      chmodSync(this.copy, 0o600)
      if (statSync(this.copy).size > MAX_CONFIG_BYTES) return [UNREADABLE]
      const edited = readFileSync(this.copy, 'utf8')
      // An empty copy was being written when the sandbox ended. It does not mean that all tracking was removed.
      if (edited === this.initial || edited === '') return []
      const [before, after] = [settingsIn(this.initial), settingsIn(edited)]
      if (before === undefined || after === undefined) return [UNREADABLE]
      const changed = changedKeys(before, after)
      const lastValue = (key: string): string | undefined => after.get(key)?.at(-1)
      // A branch's remote could also be a URL, and a URL can name a program.
      const isSafe = (key: string, value: string | undefined): boolean =>
        value === undefined ||
        (key.endsWith('.merge') ? BRANCH_REF.test(value) : value === '.' || before.has(`remote.${value}.url`))
      const tracking = changed
        .filter((key) => TRACKING.test(key) && isSafe(key, lastValue(key)))
        .slice(0, MAX_KEPT_SETTINGS)
      const kept = tracking.length > 0 && this.save(tracking.map((key) => [key, lastValue(key)])) ? tracking : []
      return changed.filter((key) => !kept.includes(key))
    } finally {
      rmSync(this.directory, { recursive: true, force: true })
    }
  }

  /**
   * Edits the real config under git's own lock, and returns false if another git holds that. The file is written in
   * place, because a rename would unmount it in other sandboxes and so leave it open to their agents.
   */
  private save(settings: [string, string | undefined][]): boolean {
    const lock = `${this.original}.lock`
    if (existsSync(lock)) return false
    writeFileSync(lock, '', { flag: 'wx' })
    try {
      writeFileSync(this.copy, readFileSync(this.original))
      for (const [key, value] of settings) {
        gitOutput([
          'config',
          '--file',
          this.copy,
          ...(value === undefined ? ['--unset-all', key] : ['--replace-all', key, value]),
        ])
      }
      writeFileSync(this.original, readFileSync(this.copy))
      return true
    } finally {
      rmSync(lock)
    }
  }
}

/** The settings that lead to `url` each SSH remote in `config` that has the same host and path. */
function sshRewrites(url: string, config: string): string {
  const remotes = [...config.matchAll(/^\s*(?:push)?url = (\S+)/gm)].map(([, remote = '']) => remote)
  const same = remotes.filter((remote) => httpsFormOf(remote) === url)
  return same.map((remote) => `[url "${url}"]\n\tinsteadOf = ${remote}\n`).join('')
}

/** The https URL of a remote that uses SSH, such as `git@example.com:team/app.git`. */
export function httpsFormOf(remote: string): string | undefined {
  const [, host, path] =
    /^(?:ssh:\/\/)?[\w.-]+@([\w-]+(?:\.[\w-]+)+)(?::\d+\/|[:/]\/?)([\w./~-]+?)\/?$/.exec(remote) ?? []
  return host && `https://${host}/${path}`
}
