import { createRequire } from 'node:module'
import type { Host } from '../../hosts/host-config.js'
import { basicCredentials, type HeaderList, headerIn, withHeader, without } from '../../http/headers.js'
import { TRACE_FIELDS } from '../../http/trace.js'

/** The product token by which a robots.txt addresses the gateway. */
export const PRODUCT = 'Metegate'
const { version }: { version: string } = createRequire(import.meta.url)('../../../package.json')

/** W3C Trace Context, and other tracers' baggage, which may name a user and so could make a reply personal. */
const TRACE_CONTEXT = [
  ...TRACE_FIELDS,
  '(uberctx|ot-baggage)-.*',
  'jaeger-baggage',
  'sw8-correlation',
  'correlation-context',
]
/** The headers, other than `User-Agent`, by which a client claims to be some browser or someone else. */
const CLIENT_IDENTITY = ['sec-ch-ua.*', 'from', 'forwarded', 'x-forwarded-for', 'x-real-ip']
const WITHHELD_FROM_APIS = new RegExp(`^(${TRACE_CONTEXT.join('|')})$`)
const WITHHELD_FROM_WEBSITES = new RegExp(`^(${[...TRACE_CONTEXT, ...CLIENT_IDENTITY].join('|')})$`)
/** The values of `Sec-Fetch-Dest` that name a part of a page. */
const SUBRESOURCE_DESTINATION = /^(image|script|style|font|audio|video|track|manifest|worker|iframe)$/

export function userAgent(profile: string, contact: string | undefined): string {
  return `${PRODUCT}/${version} (${profile}${contact === undefined ? '' : `; +${contact}`})`
}

/**
 * The headers to send upstream. A web host sees only our `User-Agent`. An API also sees the client's, since it may
 * answer by the version of its SDK. Any header that holds the grant's `token` is dropped, because an SDK that was given
 * the token as its key sends it to whatever host it calls.
 */
export function headersForHost(
  headers: HeaderList,
  { isWebsite }: Host,
  ourAgent: string,
  token: string | undefined,
): HeaderList {
  const dropped = isWebsite ? WITHHELD_FROM_WEBSITES : WITHHELD_FROM_APIS
  const kept = without(headers, (name, value) => {
    if (dropped.test(name)) return true
    return token !== undefined && (basicCredentials(value) ?? value).includes(token)
  })
  const clientAgent = isWebsite ? undefined : headerIn(kept, 'user-agent')
  return withHeader(kept, 'user-agent', clientAgent === undefined ? ourAgent : `${clientAgent} ${ourAgent}`)
}

/** Whether a browser is loading a page, whose scripts it will run. */
export function isNavigation(headers: HeaderList): boolean {
  const destination = headerIn(headers, 'sec-fetch-dest')
  if (destination === 'document' || destination === 'iframe') return true
  return headerIn(headers, 'upgrade-insecure-requests') !== undefined
}

/** Whether a browser is loading a part of a page. Any client can claim so, which is why the burst is bounded. */
export function isSubresource(headers: HeaderList): boolean {
  const destination = headerIn(headers, 'sec-fetch-dest')
  const hasReferer = headerIn(headers, 'referer') !== undefined
  if (destination === 'empty') return hasReferer
  if (destination !== undefined) return SUBRESOURCE_DESTINATION.test(destination)
  // Browsers send `Sec-Fetch-Dest` only over https and to localhost.
  return hasReferer && /^(image\/|text\/css)/.test(headerIn(headers, 'accept') ?? '')
}
