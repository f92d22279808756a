import { readFile } from 'node:fs/promises'
import type { CurrentConfig } from './current.js'
import { refilled } from './reload.js'

/**
 * How often the files are read. They are not watched, since a watch misses what Kubernetes does, which swaps a link to
 * their directory, and misses changes on network file systems.
 */
const POLL_MS = 500

export interface FileChanges {
  /** The config in force now has the new text of these files. */
  applied(files: string[]): void
  /** The files have changed, but the config keeps their old text. */
  failed(files: string[], error: unknown): void
}

/** Keeps each `${file:PATH}` of the config in force in step with its file. */
export class FileFollower {
  private timer: NodeJS.Timeout | undefined = setTimeout(() => this.poll(), POLL_MS).unref()
  /** The changes that the last poll saw, and the last ones that failed, which are reported once. */
  private seen = ''
  private failed = ''

  constructor(
    private readonly config: CurrentConfig,
    private readonly changes: FileChanges,
  ) {}

  stop(): void {
    clearTimeout(this.timer)
    this.timer = undefined
  }

  private async poll(): Promise<void> {
    const before = this.config.value
    const changed = new Map<string, string | undefined>()
    for (const [path, text] of before.inputs.files) {
      // A file that cannot be read has changed too, and loading the config then says why.
      const now = (await readFile(path, 'utf8').catch(() => undefined))?.trim()
      if (now !== text) changed.set(path, now)
    }
    const seen = JSON.stringify([before.hash, ...changed])
    // A file may be half written, or one of several that belong together, so two polls must agree.
    if (changed.size > 0 && seen === this.seen && seen !== this.failed) {
      try {
        const next = await refilled(before)
        if (this.config.value === before && this.timer !== undefined) {
          this.config.replace(next)
          this.changes.applied([...changed.keys()])
        }
      } catch (error) {
        this.failed = seen
        this.changes.failed([...changed.keys()], error)
      }
    }
    if (changed.size === 0) this.failed = ''
    this.seen = seen
    this.timer?.refresh()
  }
}
