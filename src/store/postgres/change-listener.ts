import { setTimeout } from 'node:timers/promises'
import type pg from 'pg'
import type { Clock } from '../clock.js'
import type { Keychain } from '../keys/keychain.js'
import { CHANNEL } from './statements.js'
import { readTime } from './time.js'

/** Pings are frequent enough that one late answer does not end the trust in the connection. */
const PING_EVERY_MS = 150
/**
 * How long a ping's answer vouches for the connection. With the sweep of open streams on top, this must stay under the
 * second in which a revoked stream is cut.
 */
const TRUSTED_FOR_MS = 400

export interface ChangeHandler {
  onPublished(key: string): void
  /** The listener has connected, and may have missed notifications before that. */
  onReconnected(): void
}

/** Listens for published keys. A connection can die in silence, so it is trusted only while it answers pings. */
export class ChangeListener {
  private trustedUntil = 0
  private closed = false
  private listening: Promise<void> | undefined

  constructor(
    private readonly pool: pg.Pool,
    private readonly clock: Clock,
    private readonly keychain: Keychain,
    private readonly handler: ChangeHandler,
  ) {}

  /** Whether every key that was published until a moment ago has been received. */
  get isCurrent(): boolean {
    return performance.now() < this.trustedUntil
  }

  start(): void {
    this.listening = this.keepListening()
  }

  async close(): Promise<void> {
    this.closed = true
    await this.listening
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
      client.on('notification', ({ payload = '' }) => this.handler.onPublished(payload))
      await client.query(`LISTEN ${CHANNEL}`)
      this.handler.onReconnected()
      while (!this.closed) {
        const askedAt = performance.now()
        await readTime(client, this.clock, this.keychain)
        this.trustedUntil = askedAt + TRUSTED_FOR_MS
        await setTimeout(PING_EVERY_MS)
      }
    } finally {
      this.trustedUntil = 0
      client.release(true)
    }
  }
}
