// HTTP clients drop or refuse the `user:password@` of a URL, so it is sent as a header or refused in the config.
import { unescape as percentDecode } from 'node:querystring'

export interface UrlWithHeaders {
  /** The URL without its credentials. */
  url: string
  headers: { authorization?: string }
}

/** Whether the text is a URL with a user or a password. */
export function hasCredentials(text: string): boolean {
  const url = URL.parse(text)
  return url !== null && (url.username !== '' || url.password !== '')
}

/** Moves a URL's credentials into a header for Basic authentication (RFC 7617). */
export function destinationOf(configured: string): UrlWithHeaders {
  if (!hasCredentials(configured)) return { url: configured, headers: {} }
  const url = new URL(configured)
  const pair = Buffer.from(percentDecode(`${url.username}:${url.password}`))
  url.username = ''
  url.password = ''
  return { url: url.href, headers: { authorization: `Basic ${pair.toString('base64')}` } }
}
