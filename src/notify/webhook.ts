import { createHmac, randomUUID } from 'node:crypto'
import { setTimeout } from 'node:timers/promises'
import { LRUCache } from 'lru-cache'
import type { Logger } from 'pino'
import type { CurrentConfig } from '../config/current.js'
import { destinationOf, type UrlWithHeaders } from '../config/url-credentials.js'
import { sendForStatus } from '../http/client/buffered.js'
import type { HttpClient } from '../http/client/client.js'
import { clip, type Redactor } from '../redaction/redactor.js'

const RETRY_AFTER_MS = [500, 2000, 10_000, 60_000, 300_000]
const TIMEOUT_MS = 10_000
const MAX_UNDELIVERED = 1000
const REPEAT_AFTER_MS = 3_600_000

export interface Notification {
  /** Such as `approval.pending`, `budget.exhausted` or `host.refused`. */
  type: string
  /** Our own words. */
  headline: string
  /** Shown as labelled text, whoever wrote it. */
  facts: Record<string, string | undefined>
  /** A path in the console. */
  link?: string
  /** For programs. */
  data: Record<string, unknown>
  /** Notices with the same value are sent once an hour at most. */
  once?: string
}

/** Tells people, through the one webhook. Delivery never holds up a request. */
export class Notifier {
  /** Where the console is reached, unless `admin.url` says; set once the admin port listens. */
  consoleUrl: string | undefined
  private readonly sent = new LRUCache<string, true>({ max: 10_000, ttl: REPEAT_AFTER_MS })
  private readonly stopping = new AbortController()
  private readonly undelivered = new Set<Promise<void>>()

  constructor(
    private readonly config: CurrentConfig,
    private readonly redactor: Redactor,
    private readonly httpClient: HttpClient,
    private readonly log: Logger,
    /** Signs when the config names no secret. */
    private readonly ownSecret: string,
  ) {}

  /** In the form that Standard Webhooks libraries take. */
  get secret(): string {
    const secret = this.config.value.notify?.secret ?? this.ownSecret
    return secret.startsWith('whsec_') ? secret : `whsec_${Buffer.from(secret).toString('base64')}`
  }

  send({ type, headline, facts, link, data, once }: Notification): void {
    if (once !== undefined && this.sent.has(once)) return
    if (once !== undefined) this.sent.set(once, true)
    this.log.info({ notice: type, ...data }, headline)
    const url = this.config.value.notify?.url
    if (url === undefined) return
    if (this.undelivered.size >= MAX_UNDELIVERED) {
      this.log.error({ notice: type }, `a notice was dropped: ${MAX_UNDELIVERED} are undelivered`)
      return
    }
    const lines = Object.entries(facts).flatMap(([label, value]) =>
      value === undefined ? [] : `${label}: ${escapeForChat(value)}`,
    )
    const base = this.config.value.admin.url ?? this.consoleUrl
    const href = link === undefined || base === undefined ? undefined : base + link
    const text = [headline, ...lines, ...(href === undefined ? [] : [href])].join('\n')
    const body = { text, mrkdwn: false, unfurl_links: false, unfurl_media: false, type, link: href, data }
    const delivery = this.deliver(destinationOf(url), this.redactor.text(JSON.stringify(body))).finally(() =>
      this.undelivered.delete(delivery),
    )
    this.undelivered.add(delivery)
  }

  /** Lets attempts that are under way finish, and makes no more. */
  async close(): Promise<void> {
    this.stopping.abort()
    await Promise.race([Promise.all(this.undelivered), setTimeout(2000, undefined, { ref: false })])
  }

  private async deliver(webhook: UrlWithHeaders, body: string): Promise<void> {
    const id = `msg_${randomUUID()}`
    let failure = await this.attempt(webhook, id, body)
    for (const delay of RETRY_AFTER_MS) {
      if (failure === undefined) return
      // The wait rejects only when the gateway stops.
      const stopped = await setTimeout(delay, false, { signal: this.stopping.signal }).catch(() => true)
      if (stopped) break
      failure = await this.attempt(webhook, id, body)
    }
    if (failure !== undefined) this.log.error({ failure }, 'a notice was not delivered')
  }

  private async attempt(webhook: UrlWithHeaders, id: string, body: string): Promise<string | undefined> {
    const timestamp = String(Math.floor(Date.now() / 1000))
    const key = Buffer.from(this.secret.slice('whsec_'.length), 'base64')
    const signature = createHmac('sha256', key).update(`${id}.${timestamp}.${body}`).digest('base64')
    const signed = { 'webhook-id': id, 'webhook-timestamp': timestamp, 'webhook-signature': `v1,${signature}` }
    try {
      const headers = { 'content-type': 'application/json', ...signed, ...webhook.headers }
      const status = await sendForStatus(this.httpClient, {
        url: webhook.url,
        addressPolicy: 'any',
        headers,
        body,
        timeoutMs: TIMEOUT_MS,
      })
      return status < 300 ? undefined : `the webhook answered ${status}`
    } catch (error) {
      return String(error)
    }
  }
}

/** One line that Slack can turn into no mention, link or markup, and that cannot pose as another line. */
function escapeForChat(value: string): string {
  const line = clip(value, 500).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, ' ')
  return line.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;')
}
