// Keeps room on the disk for revocations and settles.
import { existsSync, rmSync, statfsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

const RESERVE_BYTES = 64 * 2 ** 20
const BALLAST_BYTES = 2 ** 20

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
  if (existsSync(ballastPath(stateDir)) || roomIn(stateDir) < 2 * BALLAST_BYTES) return
  writeFileSync(ballastPath(stateDir), Buffer.alloc(BALLAST_BYTES))
}

/** False if there was none. */
export function dropBallast(stateDir: string): boolean {
  const found = existsSync(ballastPath(stateDir))
  rmSync(ballastPath(stateDir), { force: true })
  return found
}

function ballastPath(stateDir: string): string {
  return join(stateDir, 'ballast')
}

/** A tenth of a small disk, but above the ballast, so that dropping it does not let draws in again. */
function reserveOf(diskBytes: number): number {
  return Math.max(Math.min(RESERVE_BYTES, diskBytes / 10), BALLAST_BYTES + 1)
}
