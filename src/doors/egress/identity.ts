import { createRequire } from 'node:module'
import type { Host } from '../../hosts/host-config.js'
import type { HeaderList } from '../../http/headers.js'
import { TRACE_FIELDS } from '../../http/trace.js'
import { fieldsOf, type HeaderMap } from './cache/message.js'

/** The name that a robots.txt addresses us by. */
export const PRODUCT = 'Metegate'
const { version }: { version: string } = createRequire(import.meta.url)('../../../package.json')

/** Other ways in which a client claims to be some browser, or someone else. */
const SELF_DESCRIPTION = /^(sec-ch-ua|from$|forwarded$|x-forwarded-for$|x-real-ip$)/
const SUBRESOURCES = ['image', 'script', 'style', 'font', 'audio', 'video', 'track', 'manifest', 'worker', 'iframe']

export function userAgent(profile: string, contact: string | undefined): string {
  return `${PRODUCT}/${version} (${profile}${contact === undefined ? '' : `; +${contact}`})`
}

/**
 * The headers to send. A site sees only our name; an API also sees the client's, since it may answer by the version of
 * its SDK. An SDK that was given the grant's `token` for its key sends it to whatever host it calls, so it stays here.
 */
export function withIdentity(
  headers: HeaderList,
  { isWebsite }: Host,
  ours: string,
  token: string | undefined,
): HeaderMap {
  const fields = fieldsOf(headers, (name, value) => {
    if (TRACE_FIELDS.includes(name) || (isWebsite && SELF_DESCRIPTION.test(name))) return true
    return token !== undefined && readable(value).includes(token)
  })
  const own = fields['user-agent']
  fields['user-agent'] = isWebsite || own === undefined ? ours : `${own} ${ours}`
  return fields
}

function readable(value: string): string {
  return /^basic /i.test(value) ? Buffer.from(value.slice(6), 'base64').toString('latin1') : value
}

/** Whether a browser is loading a page, whose scripts it will run. */
export function isNavigation(headers: HeaderMap): boolean {
  const destination = headers['sec-fetch-dest']
  return destination === 'document' || destination === 'iframe' || headers['upgrade-insecure-requests'] !== undefined
}

/** Whether a browser is loading a part of a page. Any client can claim so, which is why the burst is bounded. */
export function isSubresource(headers: HeaderMap): boolean {
  const destination = headers['sec-fetch-dest']
  if (typeof destination === 'string') {
    return SUBRESOURCES.includes(destination) || (destination === 'empty' && headers.referer !== undefined)
  }
  // Browsers send `Sec-Fetch-Dest` only over https and to localhost.
  return headers.referer !== undefined && /^(image\/|text\/css)/.test(String(headers.accept))
}
