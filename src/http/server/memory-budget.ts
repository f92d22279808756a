import { IncomingMessage } from 'node:http'

export const ROOM_BYTES = 256 * 2 ** 20
/** Bodies that are read ahead have room of their own, so that they never get another request refused. */
export const READ_AHEAD_ROOM_BYTES = 128 * 2 ** 20

/** The memory that one port has for request bodies. */
export class MemoryBudget {
  constructor(public free = ROOM_BYTES) {}

  take(bytes: number): boolean {
    if (bytes > this.free) return false
    this.free -= bytes
    return true
  }

  giveBack(bytes: number): void {
    this.free += bytes
  }
}

/** A request that knows the room of the port that it came to. */
export class PortRequest extends IncomingMessage {
  room: MemoryBudget | undefined
  readAheadRoom: MemoryBudget | undefined
}
