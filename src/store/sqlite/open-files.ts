import { existsSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { databasePath } from './database.js'

/**
 * Remembers which files a store has open. The system lets a process go on writing to a file that has been deleted or
 * replaced, and reports no error, so the store must look for itself.
 */
export class OpenFiles {
  private readonly database: string
  private readonly writeAheadLog: string
  private readonly identities = new Map<string, string | undefined>()

  /** The database must be open, so that its write-ahead log and shared memory exist. */
  constructor(stateDir: string) {
    this.database = databasePath(stateDir)
    this.writeAheadLog = `${this.database}-wal`
    for (const path of [this.database, this.writeAheadLog, `${this.database}-shm`, join(stateDir, 'lock')])
      this.identities.set(path, identityOf(path))
  }

  /**
   * The check for each commit. It says what became of the database if that is no longer in place, or of its log if that
   * is gone. Once a file's times have been read, Linux 6.13 and later update them at its next write, which makes the sync
   * slower. So the log is only looked for, which made requests on one connection a fifth faster.
   */
  lostData(): string | undefined {
    return this.lossOf(this.database) ?? (existsSync(this.writeAheadLog) ? undefined : this.lossOf(this.writeAheadLog))
  }

  /** Says what became of any file that is no longer in place, including those that keep other processes out. */
  lostAny(): string | undefined {
    return [...this.identities.keys()].map((path) => this.lossOf(path)).find((loss) => loss !== undefined)
  }

  private lossOf(path: string): string | undefined {
    try {
      if (identityOf(path) === this.identities.get(path)) return undefined
      return `${path} was deleted or replaced while the gateway was running`
    } catch (error) {
      return `${path} can no longer be checked (${error})`
    }
  }
}

/** A file's device and inode, which no other file gets while the store holds it open. Undefined if there is no file. */
function identityOf(path: string): string | undefined {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false })
  return stats && `${stats.dev}:${stats.ino}`
}
