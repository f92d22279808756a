// Sends the requests of an OAuth client, and reads their JSON replies.
import { z } from 'zod'
import type { AddressPolicy } from '../../../../http/client/address.js'
import { sendAndRead } from '../../../../http/client/buffered.js'
import { AddressForbidden, type HttpClient } from '../../../../http/client/client.js'
import { headerIn } from '../../../../http/headers.js'
import { clip } from '../../../../redaction/redactor.js'
import { REDIRECT_STATUSES, resolveHttpUrl } from '../../../../syntax/redirects.js'

/** These bound one request. All are round guesses; the largest real metadata has a few dozen kilobytes. */
export const OAUTH_TIMEOUT_MS = 15_000
const MAX_REPLY_BYTES = 256 * 1024
const MAX_REDIRECTS = 3
/** Limits the part of a server's own explanation that is repeated to the operator. */
const MAX_DESCRIPTION_LENGTH = 300

const errorReply = z.object({ error: z.string(), error_description: z.string().optional().catch(undefined) })

/** A step of a login that failed. The message is a sentence for the operator, and is never shown to an agent. */
export class LoginError extends Error {}

export interface JsonReply {
  status: number
  /** This is undefined if the body is not JSON. */
  json: unknown
}

/** The endpoints that a server's metadata leads to. The policy keeps a public server from naming private addresses. */
export class OAuthEndpoints {
  constructor(
    private readonly httpClient: HttpClient,
    readonly addressPolicy: AddressPolicy,
  ) {}

  /** Follows redirects, since the request holds no credentials. */
  async get(url: string, redirects = 0): Promise<JsonReply> {
    const { location, ...reply } = await this.send(url, {})
    const isRedirect = location !== undefined && REDIRECT_STATUSES.includes(reply.status) && redirects < MAX_REDIRECTS
    const next = isRedirect ? resolveHttpUrl(location, url) : undefined
    const isDowngrade = next?.protocol === 'http:' && url.startsWith('https:')
    return next === undefined || isDowngrade ? reply : this.get(next.href, redirects + 1)
  }

  post(url: string, body: URLSearchParams | object, headers: Record<string, string> = {}): Promise<JsonReply> {
    const isForm = body instanceof URLSearchParams
    const type = isForm ? 'application/x-www-form-urlencoded' : 'application/json'
    return this.send(url, { 'content-type': type, ...headers }, isForm ? body.toString() : JSON.stringify(body))
  }

  private async send(
    url: string,
    extraHeaders: Record<string, string>,
    body?: string,
  ): Promise<JsonReply & { location: string | undefined }> {
    const headers = { accept: 'application/json', ...extraHeaders }
    const request = { url, addressPolicy: this.addressPolicy, headers, body, timeoutMs: OAUTH_TIMEOUT_MS }
    const response = await sendAndRead(this.httpClient, request, MAX_REPLY_BYTES).catch((error) => {
      const cure = error instanceof AddressForbidden ? ' If it is your own, name its issuer in `oauth.issuer`.' : ''
      throw new LoginError(`${url} could not be reached (${error.code ?? error.name}).${cure}`)
    })
    if (response.truncated) throw new LoginError(`${url} sent over ${MAX_REPLY_BYTES / 1024} KiB.`)
    return { status: response.status, json: parseJson(response.body), location: headerIn(response.headers, 'location') }
  }
}

/** The `error` of a reply (RFC 6749, section 5.2), if it has one. */
export function errorCodeOf({ json }: JsonReply): string | undefined {
  return errorReply.safeParse(json).data?.error
}

/** Says what an endpoint answered in place of what was asked for. */
export function describeReply({ status, json }: JsonReply): string {
  return [`HTTP ${status}`, describeError(json)].filter(Boolean).join(', ')
}

/** The code and the description of an OAuth error. It is empty for anything else. */
export function describeError(json: unknown): string {
  const { error, error_description } = errorReply.safeParse(json).data ?? {}
  return clip([error, error_description].filter(Boolean).join(': '), MAX_DESCRIPTION_LENGTH)
}

function parseJson(body: Buffer): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(body))
  } catch {
    return undefined
  }
}
