import { statSync } from 'node:fs'
import { join } from 'node:path'
import { databasePath } from './database.js'

interface OpenFile {
  path: string
  identity: string | undefined
}

/**
 * Remembers which files a store has open. The system lets a process go on writing to a file that has been deleted or
 * replaced, and reports no error, so the store must look for itself.
 */
export class OpenFiles {
  private readonly withData: OpenFile[]
  private readonly all: OpenFile[]

  /** The database must be open, so that its write-ahead log and shared memory exist. */
  constructor(stateDir: string) {
    const database = databasePath(stateDir)
    const remember = (path: string): OpenFile => ({ path, identity: identityOf(path) })
    this.withData = [database, `${database}-wal`].map(remember)
    this.all = [...this.withData, ...[`${database}-shm`, join(stateDir, 'lock')].map(remember)]
  }

  /** The path of a file that holds commits and has been deleted or replaced, if there is one. */
  lostData(): string | undefined {
    return this.withData.find(isLost)?.path
  }

  /** Like `lostData`, but also checks the files that keep other processes from corrupting the database. */
  lostAny(): string | undefined {
    return this.all.find(isLost)?.path
  }
}

function isLost({ path, identity }: OpenFile): boolean {
  return identityOf(path) !== identity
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
