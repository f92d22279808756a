import { statSync } from 'node:fs'
import { join } from 'node:path'
import { databasePath } from './database.js'

/**
 * Remembers which files a store has open. The system lets a process go on writing to a file that has been deleted or
 * replaced, and reports no error, so the store must look for itself.
 */
export class OpenFiles {
  /** The files that hold commits. */
  private readonly dataPaths: string[]
  private readonly identities = new Map<string, string | undefined>()

  /** The database must be open, so that its write-ahead log and shared memory exist. */
  constructor(stateDir: string) {
    const database = databasePath(stateDir)
    this.dataPaths = [database, `${database}-wal`]
    const lockPaths = [`${database}-shm`, join(stateDir, 'lock')]
    for (const path of [...this.dataPaths, ...lockPaths]) this.identities.set(path, identityOf(path))
  }

  /** The path of a file that holds commits and has been deleted or replaced, if there is one. */
  lostData(): string | undefined {
    return this.firstLost(this.dataPaths)
  }

  /** Like `lostData`, but also checks the files that keep other processes from corrupting the database. */
  lostAny(): string | undefined {
    return this.firstLost([...this.identities.keys()])
  }

  private firstLost(paths: string[]): string | undefined {
    return paths.find((path) => identityOf(path) !== this.identities.get(path))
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
