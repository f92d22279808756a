// Where a request to the admin port comes from. Any page that an operator opens can aim their browser at this port.
import type { IncomingMessage } from 'node:http'
import { isIP } from 'node:net'
import { hostname } from 'node:os'
import type { Config } from '../../config/config.js'
import { Refusal } from '../../grants/refusal.js'

/** Why the request is not to be honoured, whatever token it has. */
export function checkOrigin({ headers, method, url = '' }: IncomingMessage, config: Config): Refusal | undefined {
  const { host = '', origin, 'sec-fetch-site': site = 'none', 'sec-fetch-dest': destination } = headers
  const name = URL.parse(`http://${host}`)?.hostname ?? ''
  if (!url.startsWith('/') || !isOurs(name, config)) {
    return new Refusal('forbidden', `This port does not answer to "${name}". List its names under admin.hosts.`)
  }
  const followsLink = method === 'GET' && destination === 'document' && /^\/(console\b|$)/.test(url)
  const ownOrigin = origin === undefined || origin === config.admin.url || URL.parse(origin)?.host === host
  if (ownOrigin && (site === 'none' || site === 'same-origin' || followsLink)) return undefined
  return new Refusal('forbidden', 'Requests from other sites are not honoured here.')
}

/** A page can rebind its own name to this address, but it cannot be served from the address itself. */
function isOurs(name: string, { admin, listen }: Config): boolean {
  if (isIP(name.replace(/^\[|\]$/g, '')) !== 0) return true
  const names = ['localhost', hostname(), listen.admin.host, admin.url && new URL(admin.url).hostname, ...admin.hosts]
  return names.some((own) => own?.toLowerCase() === name)
}
