import { isUtf8 } from 'node:buffer'
import { decodeBuffer } from 'encoding-sniffer'
import { z } from 'zod'
import { Cancellation } from '../../../async/cancellation.js'
import type { Caller } from '../../../gate/authenticate.js'
import { tokenIn } from '../../../gate/tokens.js'
import { Refusal } from '../../../grants/refusal.js'
import type { BoundedResponse } from '../../../http/client/buffered.js'
import type { PendingMessage, ReplyMemory } from '../../../http/reply-memory.js'
import { REDIRECT_STATUSES, resolveHttpUrl } from '../../../syntax/redirects.js'
import { decoderFor, MAX_DECODED_BYTES } from '../cache/codings.js'
import { type BufferedResponse, field, fieldsOf, type HeaderMap, isHtml, mediaType } from '../cache/message.js'
import type { EgressDoor } from '../door.js'
import { Converter } from './converter.js'

const MAX_BYTES = 8 * 2 ** 20
const MAX_URL_LENGTH = 8192
const MAX_REDIRECTS = 10
/** What curl and most libraries accept, so that a fetch shares cache entries with callers of the proxy. */
const HEADERS = { accept: '*/*', 'accept-encoding': 'gzip, br' }
const TEXT_TYPE = /^text\/|[/+](?:json|xml|javascript|yaml|toml)$/
/** Pages put their charset later than the 1,024 bytes that HTML allows. */
const CHARSET_WITHIN_BYTES = 16_384
const STALLED = 'The site stalled in the middle of a large page while other replies waited for memory. Try again.'

export const webAddress = z
  .url({ protocol: /^https?$/, error: 'must be an absolute http or https URL' })
  .max(MAX_URL_LENGTH, `is past the limit of ${MAX_URL_LENGTH} characters`)

export const fetchRequest = z.strictObject({
  url: webAddress
    .refine((url) => !tokenIn(url), 'holds a token, which is for the gateway alone')
    .describe('The page to read'),
  format: z.enum(['markdown', 'raw']).default('markdown').describe('`raw` gives HTML as it is'),
  whole_page: z.boolean().default(false).describe('Keep menus, sidebars and footers in the Markdown'),
  start: z.int().min(0).default(0).describe('The character to start from, to read on in a long page'),
  max_length: z.int().min(2).optional().describe('The most characters to give'),
})

export type FetchRequest = z.output<typeof fetchRequest>

export const fetched = z.object({
  url: z.string().describe('After redirects'),
  status: z.int(),
  content_type: z.string(),
  cache_status: z.string(),
  title: z.string().optional(),
  format: z.enum(['markdown', 'raw', 'base64']).describe('`base64` for a body that is not text'),
  content: z.string(),
  total_length: z.int(),
  next_start: z.int().optional().describe('The `start` that reads on; absent at the end'),
})

export type Fetched = z.output<typeof fetched>

type Hop = (url: URL) => Promise<BoundedResponse | Refusal>
type Content = Pick<Fetched, 'format' | 'content' | 'title'>

/** Reads pages for agents that have no HTTP client of their own, or no use for HTML. */
export class Fetcher {
  private readonly converter = new Converter()

  constructor(
    readonly door: EgressDoor,
    readonly memory: ReplyMemory,
  ) {}

  async fetch(caller: Caller, request: FetchRequest, client: Cancellation): Promise<Fetched | Refusal> {
    // The fetch has a token of its own, because its client must still be answered if it stalls or the gate aborts it.
    const cancellation = new Cancellation<Refusal>()
    client.onCancel = () => cancellation.cancel()
    if (client.cancelled) cancellation.cancel()
    const reading = this.memory.reading(() => cancellation.cancel(new Refusal('upstream_failed', STALLED)))
    try {
      return await this.read(caller, request, reading, cancellation)
    } finally {
      reading.release()
    }
  }

  close(): void {
    this.converter.close()
  }

  private async read(
    caller: Caller,
    request: FetchRequest,
    reading: PendingMessage,
    cancellation: Cancellation<Refusal>,
  ): Promise<Fetched | Refusal> {
    const arrived = await follow(new URL(request.url), (url) => {
      // The body of a redirect is not kept.
      reading.release()
      return this.door.request(caller, {
        method: 'GET',
        url,
        headers: { ...HEADERS },
        maxBytes: MAX_BYTES,
        reading,
        cancellation,
      })
    })
    if (arrived instanceof Refusal) return arrived
    const { url, reply } = arrived
    const whole = await this.contentOf(reply, url, request, reading)
    if (whole instanceof Refusal) return whole
    return {
      url: url.href,
      status: reply.status,
      content_type: field(reply.headers, 'content-type'),
      cache_status: field(reply.headers, 'cache-status'),
      ...whole,
      ...portion(whole.content, request),
    }
  }

  private async contentOf(
    reply: BufferedResponse,
    url: URL,
    request: FetchRequest,
    reading: PendingMessage,
  ): Promise<Content | Refusal> {
    const { headers } = reply
    // A failure to decode is the origin's, and the refusal below reports it.
    const body = await decoded(reply, reading).catch(() => undefined)
    if (!body) {
      const detail = `The body of ${url.href} is corrupt, or unpacks to more than ${MAX_DECODED_BYTES / 2 ** 20} MiB.`
      return new Refusal('upstream_failed', detail)
    }
    const text = textOf(headers, body)
    if (text === undefined) return { format: 'base64', content: body.toString('base64'), title: undefined }
    if (request.format === 'raw' || !isHtml(headers)) return { format: 'raw', content: text, title: undefined }

    reading.release()
    const converting = this.converter.convert({ html: text, url: url.href, wholePage: request.whole_page })
    const converted = await this.memory.pinned(converting, body.length)
    if (converted === 'busy') return new Refusal('overloaded', 'Too many pages are waiting to become Markdown.')
    if ('failure' in converted) {
      return new Refusal('too_large', `${url.href} cannot become Markdown: ${converted.failure}. Ask for it raw.`)
    }
    return { format: 'markdown', content: converted.markdown, title: converted.title }
  }
}

/** Each hop is a request of its own, so scope, address, robots.txt and budget are all checked again. */
async function follow(first: URL, hop: Hop): Promise<{ url: URL; reply: BufferedResponse } | Refusal> {
  let url = first
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    url.hash = ''
    const received = await hop(url)
    if (received instanceof Refusal) return received
    const reply = { ...received, headers: fieldsOf(received.headers) }
    const location = REDIRECT_STATUSES.includes(reply.status) ? field(reply.headers, 'location') : ''
    if (location === '') {
      if (!reply.truncated) return { url, reply }
      return new Refusal('too_large', `${url.href} is larger than ${MAX_BYTES / 2 ** 20} MiB. Use the proxy for it.`)
    }
    const next = resolveHttpUrl(location, url.href)
    if (next === undefined || next.href.length > MAX_URL_LENGTH) {
      return new Refusal(
        'upstream_failed',
        `${url.href} redirects to something other than an http or https URL of usable length.`,
      )
    }
    url = next
  }
  return new Refusal('upstream_failed', `${first.href} redirects more than ${MAX_REDIRECTS} times.`)
}

/** The body without its content coding, once there is memory for it. Undefined if it is too large; rejects if corrupt. */
async function decoded({ headers, body }: BufferedResponse, reading: PendingMessage): Promise<Buffer | undefined> {
  await reading.reserve(body.length)
  const decoder = body.length === 0 ? undefined : decoderFor({ status: 200, headers }, {})
  if (decoder === undefined) return body
  const chunks: Buffer[] = []
  let size = 0
  for await (const chunk of decoder.stream.end(body)) {
    size += chunk.length
    if (size > MAX_DECODED_BYTES) return undefined
    chunks.push(chunk)
    await reading.reserve(body.length + size)
  }
  return Buffer.concat(chunks)
}

/** Undefined for a body that is not text. */
function textOf(headers: HeaderMap, body: Buffer): string | undefined {
  if (!TEXT_TYPE.test(mediaType(headers)) && (!isUtf8(body) || body.includes(0))) return undefined
  return decodeBuffer(body, {
    transportLayerEncodingLabel: /charset\s*=\s*"?([\w:.-]+)/i.exec(field(headers, 'content-type'))?.[1],
    defaultEncoding: 'utf-8',
    // Other text may quote a `<meta>`, so only its byte order mark is read.
    maxBytes: /html|xml/.test(mediaType(headers)) ? CHARSET_WITHIN_BYTES : 3,
  })
}

function portion(whole: string, request: FetchRequest): Pick<Fetched, 'content' | 'total_length' | 'next_start'> {
  let end = Math.min(request.start + (request.max_length ?? whole.length), whole.length)
  const splitsCharacter = (whole.codePointAt(end - 1) ?? 0) > 0xffff
  if (splitsCharacter) end--
  const next_start = end < whole.length ? end : undefined
  return { content: whole.slice(request.start, end), total_length: whole.length, next_start }
}
