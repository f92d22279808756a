import { setTimeout } from 'node:timers/promises'
import type pg from 'pg'
import type { Clock } from '../clock.js'
import { CHANNEL } from './statements.js'
import { readTime } from './time.js'

const PING_EVERY_MS = 150
/** With the sweep of open streams on top, this must stay under the second in which a revoked stream is cut. */
const TRUSTED_FOR_MS = 400

export interface ChangeHandler {
  heard(key: string): void
  /** Announcements may have been missed. */
  missed(): void
  /** The database has answered a ping. */
  answered(): void
}

/** Listens for announced keys. A connection can die in silence, so it is trusted only while it answers pings. */
export class ChangeListener {
  private trustedUntil = 0
  private closed = false
  private listening: Promise<void> | undefined

  constructor(
    private readonly pool: pg.Pool,
    private readonly clock: Clock,
    private readonly audience: ChangeHandler,
  ) {}

  /** Whether all that was announced until a moment ago has been heard. */
  get current(): boolean {
    return performance.now() < this.trustedUntil
  }

  start(): void {
    this.listening = this.keepListening()
  }

  async close(): Promise<void> {
    this.closed = true
    await this.listening
    await this.pool.end()
  }

  private async keepListening(): Promise<void> {
    while (!this.closed) {
      // Commits and the lease report an unreachable database; here it only means reading rows afresh.
      await this.listen().catch(() => setTimeout(PING_EVERY_MS))
    }
  }

  private async listen(): Promise<void> {
    const client = await this.pool.connect()
    try {
      client.on('notification', ({ payload = '' }) => this.audience.heard(payload))
      await client.query(`LISTEN ${CHANNEL}`)
      this.audience.missed()
      while (!this.closed) {
        const askedAt = performance.now()
        await readTime(client, this.clock)
        this.trustedUntil = askedAt + TRUSTED_FOR_MS
        this.audience.answered()
        await setTimeout(PING_EVERY_MS)
      }
    } finally {
      this.trustedUntil = 0
      client.release(true)
    }
  }
}
