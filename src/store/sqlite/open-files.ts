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
   * The check for each commit: the path of the database if it was deleted or replaced, or of its log if that was
   * deleted. Once a file's times have been read, Linux 6.13 and later update them at its next write, which makes the sync
   * slower. So the log is only looked for, which made requests on one connection a fifth faster.
   */
  lostData(): string | undefined {
    if (this.isLost(this.database)) return this.database
    return existsSync(this.writeAheadLog) ? undefined : this.writeAheadLog
  }

  /** The path of any file that was deleted or replaced, including those that keep other processes out. */
  lostAny(): string | undefined {
    return [...this.identities.keys()].find((path) => this.isLost(path))
  }

  private isLost(path: string): boolean {
    return identityOf(path) !== this.identities.get(path)
  }
}

/** A file's device and inode, which no other file gets while the store holds it open. Undefined if there is no file. */
function identityOf(path: string): string | undefined {
  try {
    const { dev, ino } = statSync(path, { bigint: true })
    return `${dev}:${ino}`
  } catch {
    return undefined
  }
}
