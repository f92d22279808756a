// Keeps room on the disk for revocations and settles.
import { randomBytes } from 'node:crypto'
import { statfsSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

/** The free space below which draws are refused. It is a round guess at what revocations and settles could need. */
const RESERVE_BYTES = 64 * 2 ** 20
/**
 * The size of the ballast, a file that is given up piece by piece when the disk is full. Both sizes are round guesses.
 */
const BALLAST_BYTES = 2 * 2 ** 20
const PIECE_BYTES = 64 * 2 ** 10

/** The bytes that are free beyond the reserve. Below zero, only steps with `allowOnLowDisk` are accepted. */
export function roomIn(stateDir: string): number {
  try {
    const { bavail, blocks, bsize } = statfsSync(stateDir)
    return bavail * bsize - reserveOf(blocks * bsize)
  } catch {
    return -1
  }
}

/**
 * Writes the ballast if there is room. The reserve does not stop other programs from filling the disk, but a file does.
 */
export function layBallast(stateDir: string): void {
  if (ballastSize(stateDir) >= BALLAST_BYTES || roomIn(stateDir) < 2 * BALLAST_BYTES) return
  // The bytes are random, since a file system may store zeros in no space.
  writeFileSync(ballastPath(stateDir), randomBytes(BALLAST_BYTES))
}

/**
 * Frees one piece of the ballast, since whatever filled the disk takes all that is freed and not used. Returns false if
 * none is left.
 */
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

/**
 * The reserve is a tenth of a small disk, but more than a piece of ballast, so that shedding one does not let draws in.
 */
function reserveOf(diskBytes: number): number {
  return Math.max(Math.min(RESERVE_BYTES, diskBytes / 10), 2 * PIECE_BYTES)
}
