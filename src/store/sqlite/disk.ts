// Keeps room on the disk for revocations and settles.
import { randomBytes } from 'node:crypto'
import { statfsSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

const RESERVE_BYTES = 64 * 2 ** 20
const BALLAST_BYTES = 2 * 2 ** 20
const PIECE_BYTES = 64 * 2 ** 10

/** Bytes free beyond the reserve. Below zero, only essential steps are taken. */
export function roomIn(stateDir: string): number {
  try {
    const { bavail, blocks, bsize } = statfsSync(stateDir)
    return bavail * bsize - reserveOf(blocks * bsize)
  } catch {
    return -1
  }
}

/** The reserve does not stop others from filling the disk, so a file holds some of it for us. */
export function layBallast(stateDir: string): void {
  if (ballastSize(stateDir) >= BALLAST_BYTES || roomIn(stateDir) < 2 * BALLAST_BYTES) return
  // Random, since a file system may store zeros in no space.
  writeFileSync(ballastPath(stateDir), randomBytes(BALLAST_BYTES))
}

/** A piece at a time, since whatever filled the disk takes all that we free and do not use. False if none is left. */
export function shedBallast(stateDir: string): boolean {
  const size = ballastSize(stateDir)
  if (size > 0) truncateSync(ballastPath(stateDir), Math.max(0, size - PIECE_BYTES))
  return size > 0
}

function ballastSize(stateDir: string): number {
  return statSync(ballastPath(stateDir), { throwIfNoEntry: false })?.size ?? 0
}

function ballastPath(stateDir: string): string {
  return join(stateDir, 'ballast')
}

/** A tenth of a small disk, but more than a piece of ballast, so that shedding one does not let draws in again. */
function reserveOf(diskBytes: number): number {
  return Math.max(Math.min(RESERVE_BYTES, diskBytes / 10), 2 * PIECE_BYTES)
}
