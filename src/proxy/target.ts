// Works out where a proxied request is going, from its target, its `Host` header and the tunnel that it came through.
import { isIP } from 'node:net'
import { Refusal } from '../grants/refusal.js'
import { portOf, withoutBrackets } from '../http/client/address.js'

export interface Target {
  /** The URL of the origin alone, with no path. */
  url: URL
  /** A copy of `url.origin`, which is slow to compute each time. */
  origin: string
  /** The path and query, as sent. */
  path: string
}

/** What a `CONNECT` asked for, and what was then spoken inside. */
export interface TunnelContext {
  /** The target of the `CONNECT`, as `https://HOST:PORT`. */
  connectedTo: URL
  /** The TLS server name. It is undefined for plain HTTP, and false for TLS without a server name. */
  serverName: string | false | undefined
}

/** DNS allows 253 characters, and a name may end in a dot. */
const MAX_HOST_NAME_LENGTH = 254
const AUTHORITY = /^(\[[\da-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?$/i
const SCHEME_AND_AUTHORITY = /^https?:\/\/[^/?]*/i

/** Reads the `HOST:PORT` of a `CONNECT`. */
export function readConnectTarget(authority: string): URL | Refusal {
  const hasPort = AUTHORITY.exec(authority)?.[2] !== undefined
  return (hasPort ? urlOf('https', authority) : undefined) ?? ambiguous('CONNECT takes HOST:PORT.')
}

/** Reads the targets of one connection. Its requests mostly name the same origin, which is then parsed once. */
export class TargetReader {
  private last: { originText: string; url: URL; origin: string } | undefined

  constructor(readonly tunnel?: TunnelContext) {}

  /** RFC 9112 §3.2.2: outside a tunnel, the `Host` header is ignored. */
  read(target: string, hostHeader: string | undefined): Target | Refusal {
    const { tunnel } = this
    if (tunnel === undefined) {
      const originText = SCHEME_AND_AUTHORITY.exec(target)?.[0] ?? ''
      const rest = target.slice(originText.length)
      return this.targetAt(originText, rest.startsWith('/') ? rest : `/${rest}`)
    }
    if (!target.startsWith('/')) return ambiguous('Inside a tunnel, a request takes a path and not a URL.')
    return this.targetAt(hostHeader ?? tunnel.connectedTo.host, target)
  }

  private targetAt(originText: string, path: string): Target | Refusal {
    if (this.last?.originText !== originText) {
      const url = this.tunnel === undefined ? absoluteOrigin(originText) : originInTunnel(this.tunnel, originText)
      if (url instanceof Refusal) return url
      this.last = { originText, url, origin: url.origin }
    }
    return { url: this.last.url, origin: this.last.origin, path }
  }
}

export function isHostName(text: string): boolean {
  return text.length <= MAX_HOST_NAME_LENGTH && /^[\w.-]+$/.test(text)
}

function absoluteOrigin(originText: string): URL | Refusal {
  const [scheme = '', authority = ''] = originText.split('://')
  const detail = 'The proxy takes http and https URLs, with a plain host and no user name or password.'
  return urlOf(scheme, authority) ?? ambiguous(detail)
}

/** Every host name that the client gave must be the same. If the `CONNECT` gave an IP address, the name inside counts. */
function originInTunnel({ connectedTo, serverName }: TunnelContext, hostHeader: string): URL | Refusal {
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
  if (url === null || url.port === '0') return undefined
  const isOnlyDots = !/[^.]/.test(url.hostname)
  return isOnlyDots || url.hostname.length > MAX_HOST_NAME_LENGTH ? undefined : url
}

function isSameHost(one: string, other: string): boolean {
  const plain = (name: string): string => withoutBrackets(name).toLowerCase().replace(/\.$/, '')
  return plain(one) === plain(other)
}

function ambiguous(detail: string): Refusal {
  return new Refusal('ambiguous_request', detail)
}
