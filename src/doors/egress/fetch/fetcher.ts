import { isUtf8 } from 'node:buffer'
import { decodeBuffer } from 'encoding-sniffer'
import { z } from 'zod'
import { Cancellation } from '../../../async/cancellation.js'
import type { Caller } from '../../../gate/authenticate.js'
import { tokenIn } from '../../../gate/tokens.js'
import { Refusal } from '../../../grants/refusal.js'
import type { HeaderList } from '../../../http/headers.js'
import type { PendingMessage, ReplyMemory } from '../../../http/reply-memory.js'
import { REDIRECT_STATUSES, resolveHttpUrl } from '../../../syntax/redirects.js'
import { decoderFor, MAX_DECODED_BYTES } from '../cache/codings.js'
import { type BufferedResponse, field, isHtml, mediaType } from '../cache/message.js'
import type { EgressDoor } from '../door.js'
import { ProcessClient } from '../process-client.js'
import { Converter } from './converter.js'

/** The largest body that is read, as sent. It equals the largest that is cached. */
const MAX_BYTES = 8 * 2 ** 20
/** These two bound a fetch's URLs and its hops. Both are round guesses. */
const MAX_URL_LENGTH = 8192
const MAX_REDIRECTS = 10
/** What curl and most libraries accept, so that a fetch shares cache entries with callers of the proxy. */
const HEADERS = ['accept', '*/*', 'accept-encoding', 'gzip, br']
const TEXT_TYPE = /^text\/|[/+](?:json|xml|javascript|yaml|toml)$/
/** How far into a page its charset is looked for. Many pages put it later than the 1,024 bytes that HTML allows. */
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

/** The last response of a fetch, with the URL that the redirects led to. */
type FinalResponse = BufferedResponse & { url: URL }
type Content = Pick<Fetched, 'format' | 'content' | 'title'>

/** Reads pages for agents that have no HTTP client of their own, or no use for HTML. */
export class Fetcher {
  private readonly converter = new Converter()

  constructor(
    readonly door: EgressDoor,
    readonly memory: ReplyMemory,
  ) {}

  async fetch(caller: Caller, request: FetchRequest, client: Cancellation): Promise<Fetched | Refusal> {
    // The fetch has its own cancellation, because its client must still be answered if it stalls or is aborted.
    const cancellation = new Cancellation<Refusal>()
    client.onCancel = () => cancellation.cancel()
    if (client.cancelled) cancellation.cancel()
    const reading = this.memory.reading(() => cancellation.cancel(new Refusal('upstream_failed', STALLED)))
    try {
      const response = await this.download(caller, new URL(request.url), reading, cancellation)
      if (response instanceof Refusal) return response
      const whole = await this.contentOf(response, request, reading)
      if (whole instanceof Refusal) return whole
      return {
        url: response.url.href,
        status: response.status,
        content_type: field(response.headers, 'content-type'),
        cache_status: field(response.headers, 'cache-status'),
        ...whole,
        ...requestedPart(whole.content, request),
      }
    } finally {
      reading.release()
    }
  }

  close(): void {
    this.converter.close()
  }

  /** Follows redirects. Each hop is a request of its own, so scope, address, robots.txt and budget are checked again. */
  private async download(
    caller: Caller,
    first: URL,
    reading: PendingMessage,
    cancellation: Cancellation<Refusal>,
  ): Promise<FinalResponse | Refusal> {
    let url = first
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      url.hash = ''
      // The body of the last redirect is not kept.
      reading.release()
      const response = await this.door.get(caller, url, HEADERS, new ProcessClient(MAX_BYTES, cancellation, reading))
      if (response instanceof Refusal) return response
      const location = REDIRECT_STATUSES.includes(response.status) ? field(response.headers, 'location') : ''
      if (location === '') {
        if (!response.truncated) return { ...response, url }
        return new Refusal('too_large', `${url.href} is larger than ${MAX_BYTES / 2 ** 20} MiB. Use the proxy for it.`)
      }
      const next = resolveHttpUrl(location, url.href)
      if (next === undefined || next.href.length > MAX_URL_LENGTH) {
        const detail = `${url.href} redirects to something other than an http or https URL of usable length.`
        return new Refusal('upstream_failed', detail)
      }
      url = next
    }
    return new Refusal('upstream_failed', `${first.href} redirects more than ${MAX_REDIRECTS} times.`)
  }

  private async contentOf(
    reply: FinalResponse,
    request: FetchRequest,
    reading: PendingMessage,
  ): Promise<Content | Refusal> {
    const { headers, url } = reply
    // A failure to decode is the origin's, and the refusal below reports it.
    const body = await decodeBody(reply, reading).catch(() => undefined)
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

/** Undoes the body's content coding, waiting for memory as it grows. Undefined if too large; rejects if corrupt. */
async function decodeBody({ headers, body }: BufferedResponse, reading: PendingMessage): Promise<Buffer | undefined> {
  await reading.reserve(body.length)
  const decoder = body.length === 0 ? undefined : decoderFor({ status: 200, headers }, [])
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

/** Decodes the body by its charset. Returns undefined for a body that is not text. */
function textOf(headers: HeaderList, body: Buffer): string | undefined {
  if (!TEXT_TYPE.test(mediaType(headers)) && (!isUtf8(body) || body.includes(0))) return undefined
  return decodeBuffer(body, {
    transportLayerEncodingLabel: /charset\s*=\s*"?([\w:.-]+)/i.exec(field(headers, 'content-type'))?.[1],
    defaultEncoding: 'utf-8',
    // Other text may quote a `<meta>`, so only its byte order mark is read.
    maxBytes: /html|xml/.test(mediaType(headers)) ? CHARSET_WITHIN_BYTES : 3,
  })
}

function requestedPart(whole: string, request: FetchRequest): Pick<Fetched, 'content' | 'total_length' | 'next_start'> {
  let end = Math.min(request.start + (request.max_length ?? whole.length), whole.length)
  const splitsCharacter = (whole.codePointAt(end - 1) ?? 0) > 0xffff
  if (splitsCharacter) end--
  const next_start = end < whole.length ? end : undefined
  return { content: whole.slice(request.start, end), total_length: whole.length, next_start }
}
