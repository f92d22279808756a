/** Where a proxied request is going. */
import { isIP } from 'node:net'
import { Refusal } from '../grants/refusal.js'
import { portOf, withoutBrackets } from '../http/address.js'

export interface Target {
  url: URL
  /** The path and query, as sent. */
  path: string
}

/** What a `CONNECT` asked for, and what was then spoken inside. */
export interface Enclosure {
  /** `https://HOST:PORT`. */
  connectedTo: URL
  /** Undefined for plain HTTP, and false for TLS without a server name. */
  serverName: string | false | undefined
}

const AUTHORITY = /^(\[[\da-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?$/i
const ABSOLUTE_FORM = /^(https?):\/\/([^/?]*)(.*)$/is

/** The `HOST:PORT` of a `CONNECT`. */
export function readConnectTarget(authority: string): URL | Refusal {
  const hasPort = AUTHORITY.exec(authority)?.[2] !== undefined
  return (hasPort ? urlOf('https', authority, '/') : undefined) ?? ambiguous('CONNECT takes HOST:PORT.')
}

/** RFC 9112 §3.2.2: the `Host` header of such a request is ignored. */
export function readAbsoluteTarget(target: string): Target | Refusal {
  const [, scheme, authority = '', rest = ''] = ABSOLUTE_FORM.exec(target) ?? []
  const path = rest.startsWith('/') ? rest : `/${rest}`
  const url = scheme === undefined ? undefined : urlOf(scheme, authority, path)
  if (url !== undefined) return { url, path }
  return ambiguous('The proxy takes http and https URLs, with a plain host and no user name or password.')
}

/** Every name that the client gave must be the same. An address in the `CONNECT` gives way to a name inside. */
export function readEnclosedTarget(
  { connectedTo, serverName }: Enclosure,
  target: string,
  hostHeader: string | undefined,
): Target | Refusal {
  const scheme = serverName === undefined ? 'http' : 'https'
  const port = portOf(connectedTo)
  const [, name, statedPort = port] = AUTHORITY.exec(hostHeader ?? connectedTo.host) ?? []
  const url = name !== undefined && target.startsWith('/') ? urlOf(scheme, `${name}:${port}`, target) : undefined
  if (url === undefined) return ambiguous('Inside a tunnel, a request takes a path and a plain Host header.')
  const isNamed = isIP(withoutBrackets(connectedTo.hostname)) === 0
  const otherNames = [isNamed && connectedTo.hostname, serverName]
  if (Number(statedPort) !== port || otherNames.some((other) => other && !isSameHost(other, url.hostname))) {
    return ambiguous('The CONNECT, the TLS server name and the Host header do not name the same host and port.')
  }
  return { url, path: target }
}

export function isHostName(text: string): boolean {
  return text.length <= 254 && /^[\w.-]+$/.test(text)
}

function urlOf(scheme: string, authority: string, path: string): URL | undefined {
  if (!AUTHORITY.test(authority)) return undefined
  const url = URL.parse(`${scheme}://${authority}${path}`)
  return url !== null && url.port !== '0' && /[^.]/.test(url.hostname) && url.hostname.length <= 254 ? url : undefined
}

function isSameHost(one: string, other: string): boolean {
  const plain = (name: string): string => withoutBrackets(name).toLowerCase().replace(/\.$/, '')
  return one === other || plain(one) === plain(other)
}

function ambiguous(detail: string): Refusal {
  return new Refusal('ambiguous_request', detail)
}
