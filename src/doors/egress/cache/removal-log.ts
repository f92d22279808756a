import { LRUCache } from 'lru-cache'

/** How many removals are remembered by name. The value is a round guess. */
const MAX_REMEMBERED = 4096

/**
 * Remembers which names were removed from the cache lately, so that a fetch or a read that was under way then does not
 * bring the old response back. Removals are numbered, and whoever starts such work first notes `version`.
 */
export class RemovalLog {
  /** The number of the latest removal. */
  version = 0
  /** Up to this version, any name may have been removed. */
  private forgottenAt = 0
  private readonly removedAt = new LRUCache<string, number>({
    max: MAX_REMEMBERED,
    noDisposeOnSet: true,
    dispose: (version) => {
      this.forgottenAt = Math.max(this.forgottenAt, version)
    },
  })

  /** Records the removal of a name, or with undefined that of every name. */
  add(name: string | undefined): void {
    if (name === undefined) this.forgottenAt = ++this.version
    else this.removedAt.set(name, ++this.version)
  }

  mayHaveRemoved(name: string, sinceVersion: number): boolean {
    return Math.max(this.removedAt.get(name) ?? 0, this.forgottenAt) > sinceVersion
  }
}
