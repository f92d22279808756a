import { headerLine } from '../wire/writer.js'
import { portOf, withoutBrackets } from './address.js'
import type { ProxyChooser } from './proxy-chooser.js'
import type { UpstreamProxy } from './upstream-proxy.js'

/** Where a connection leads, and through which proxy. Requests share a connection only if they share this. */
export class UpstreamRoute {
  /** `SCHEME://HOST[:PORT]`. */
  readonly origin: string
  /** As a URL writes it, so an IPv6 address has brackets. */
  readonly hostname: string
  readonly port: number
  readonly hostLine: string
  /** The name that the server's certificate must have. It is undefined if the connection has no TLS. */
  readonly certificateName: string | undefined
  readonly proxy: UpstreamProxy | undefined

  /** `host` is the request's own `Host` header, if it has one. */
  constructor(origin: string, host: string | undefined, proxyFor: ProxyChooser) {
    const url = new URL(origin)
    if (url.protocol !== 'http:' && url.protocol !== 'https:') throw new TypeError(`${url.protocol} is not HTTP`)
    this.origin = url.origin
    this.hostname = url.hostname
    this.port = portOf(url)
    this.hostLine = headerLine('host', url.host)
    const named = host === undefined ? url : new URL(`https://${host}`)
    this.certificateName = url.protocol === 'https:' ? withoutBrackets(named.hostname) : undefined
    this.proxy = proxyFor(this.hostname, this.port, this.certificateName === undefined)
  }

  /** The proxy, if it is given plain requests to forward. Most proxies allow a tunnel only to the port of HTTPS. */
  get forwardProxy(): UpstreamProxy | undefined {
    return this.certificateName === undefined ? this.proxy : undefined
  }
}
