import { type HeaderList, headerIn } from '../../http/headers.js'
import type { HttpRequest } from '../../http/message.js'
import { resolveHttpUrl } from '../../syntax/redirects.js'
import { isBelow, type UpstreamApi } from './registry.js'

/**
 * We follow no redirect; the client does, and that is a new request. For one that came by `/api/NAME/`, an address
 * inside the API is made to lead back through the gateway, and any other to where the API meant.
 */
export function relink(headers: HeaderList, api: UpstreamApi, target: string, req: HttpRequest): void {
  for (let index = 0; index < headers.length; index += 2) {
    const name = headers[index]
    const value = headers[index + 1] ?? ''
    if (name === 'location' || name === 'content-location') headers[index + 1] = resolve(value, api, target, '')
    if (name !== 'link') continue
    // Clients that page by these take them for whole URLs.
    const gateway = `${req.connection.encrypted ? 'https' : 'http'}://${headerIn(req.headers, 'host')}`
    headers[index + 1] = value.replace(/(?<=<)[^<>]*(?=>)/g, (link) => resolve(link, api, target, gateway))
  }
}

function resolve(reference: string, api: UpstreamApi, target: string, gateway: string): string {
  const url = resolveHttpUrl(reference, api.origin + target)
  if (url === undefined) return reference
  const path = url.pathname + url.search + url.hash
  if (url.origin === api.origin && isBelow(path, api)) return `${gateway}/api/${api.name}${path.slice(api.base.length)}`
  return URL.canParse(reference) ? reference : url.href
}
