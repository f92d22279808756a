import { createRequire } from 'node:module'
import { TRACE_FIELDS } from '../../http/trace.js'
import type { Fields } from './cache/message.js'
import type { Host } from './hosts.js'

/** The name that a robots.txt addresses us by. */
export const PRODUCT = 'Metegate'
const { version }: { version: string } = createRequire(import.meta.url)('../../../package.json')

/** Other ways in which a client claims to be some browser, or someone else. */
const SELF_DESCRIPTION = /^(sec-ch-ua|from$|forwarded$|x-forwarded-for$|x-real-ip$)/
const SUBRESOURCES = ['image', 'script', 'style', 'font', 'audio', 'video', 'track', 'manifest', 'worker', 'iframe']

export function userAgent(profile: string, contact: string | undefined): string {
  return `${PRODUCT}/${version} (${profile}${contact === undefined ? '' : `; +${contact}`})`
}

/** A site sees only our name. An API also sees the client's, since it may answer by the version of its SDK. */
export function withIdentity(headers: Fields, host: Host, ours: string): Fields {
  const own = headers['user-agent']
  const named: Fields = {}
  for (const name in headers) {
    if (!TRACE_FIELDS.includes(name) && !(host.isSite && SELF_DESCRIPTION.test(name))) named[name] = headers[name]
  }
  named['user-agent'] = host.isSite || own === undefined ? ours : `${own} ${ours}`
  return named
}

/** Whether a browser is loading a page, whose scripts it will run. */
export function isNavigation(headers: Fields): boolean {
  const destination = headers['sec-fetch-dest']
  return destination === 'document' || destination === 'iframe' || headers['upgrade-insecure-requests'] !== undefined
}

/** Whether a browser is loading a part of a page. Any client can claim so, which is why the burst is bounded. */
export function isSubresource(headers: Fields): boolean {
  const destination = headers['sec-fetch-dest']
  if (typeof destination === 'string') {
    return SUBRESOURCES.includes(destination) || (destination === 'empty' && headers.referer !== undefined)
  }
  // Browsers send `Sec-Fetch-Dest` only over https and to localhost.
  return headers.referer !== undefined && /^(image\/|text\/css)/.test(String(headers.accept))
}
