/** Where a proxied request is going. */
import { isIP } from 'node:net'
import { Refusal } from '../grants/refusal.js'
import { portOf, withoutBrackets } from '../http/client/address.js'

export interface Target {
  /** Of the origin alone. */
  url: URL
  /** `url.origin`, which is dear to ask for. */
  origin: string
  /** The path and query, as sent. */
  path: string
}

/** What a `CONNECT` asked for, and what was then spoken inside. */
export interface TunnelContext {
  /** `https://HOST:PORT`. */
  connectedTo: URL
  /** Undefined for plain HTTP, and false for TLS without a server name. */
  serverName: string | false | undefined
}

const AUTHORITY = /^(\[[\da-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?$/i
const SCHEME_AND_AUTHORITY = /^https?:\/\/[^/?]*/i

/** The `HOST:PORT` of a `CONNECT`. */
export function readConnectTarget(authority: string): URL | Refusal {
  const hasPort = AUTHORITY.exec(authority)?.[2] !== undefined
  return (hasPort ? urlOf('https', authority) : undefined) ?? ambiguous('CONNECT takes HOST:PORT.')
}

/** Reads the targets of one connection. Its requests mostly name the same origin, which is then parsed once. */
export class TargetReader {
  private last: { named: string; url: URL; origin: string } | undefined

  constructor(readonly enclosure?: TunnelContext) {}

  /** RFC 9112 §3.2.2: outside a tunnel, the `Host` header is ignored. */
  read(target: string, hostHeader: string | undefined): Target | Refusal {
    const { enclosure } = this
    if (enclosure === undefined) {
      const named = SCHEME_AND_AUTHORITY.exec(target)?.[0] ?? ''
      const rest = target.slice(named.length)
      return this.at(named, rest.startsWith('/') ? rest : `/${rest}`)
    }
    if (!target.startsWith('/')) return ambiguous('Inside a tunnel, a request takes a path and not a URL.')
    return this.at(hostHeader ?? enclosure.connectedTo.host, target)
  }

  private at(named: string, path: string): Target | Refusal {
    if (this.last?.named !== named) {
      const url = this.enclosure === undefined ? absoluteOrigin(named) : enclosedOrigin(this.enclosure, named)
      if (url instanceof Refusal) return url
      this.last = { named, url, origin: url.origin }
    }
    return { url: this.last.url, origin: this.last.origin, path }
  }
}

export function isHostName(text: string): boolean {
  return text.length <= 254 && /^[\w.-]+$/.test(text)
}

function absoluteOrigin(named: string): URL | Refusal {
  const [scheme = '', authority = ''] = named.split('://')
  const detail = 'The proxy takes http and https URLs, with a plain host and no user name or password.'
  return urlOf(scheme, authority) ?? ambiguous(detail)
}

/** Every name that the client gave must be the same. An address in the `CONNECT` gives way to a name inside. */
function enclosedOrigin({ connectedTo, serverName }: TunnelContext, hostHeader: string): URL | Refusal {
  const port = portOf(connectedTo)
  const [, name, statedPort = port] = AUTHORITY.exec(hostHeader) ?? []
  const url = name === undefined ? undefined : urlOf(serverName === undefined ? 'http' : 'https', `${name}:${port}`)
  if (url === undefined) return ambiguous('Inside a tunnel, a request takes a plain Host header.')
  const isNamed = isIP(withoutBrackets(connectedTo.hostname)) === 0
  const otherNames = [isNamed && connectedTo.hostname, serverName]
  if (Number(statedPort) !== port || otherNames.some((other) => other && !isSameHost(other, url.hostname))) {
    return ambiguous('The CONNECT, the TLS server name and the Host header do not name the same host and port.')
  }
  return url
}

function urlOf(scheme: string, authority: string): URL | undefined {
  const url = AUTHORITY.test(authority) ? URL.parse(`${scheme}://${authority}/`) : null
  return url !== null && url.port !== '0' && /[^.]/.test(url.hostname) && url.hostname.length <= 254 ? url : undefined
}

function isSameHost(one: string, other: string): boolean {
  const plain = (name: string): string => withoutBrackets(name).toLowerCase().replace(/\.$/, '')
  return plain(one) === plain(other)
}

function ambiguous(detail: string): Refusal {
  return new Refusal('ambiguous_request', detail)
}
