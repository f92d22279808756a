import { BlockList, isIP } from 'node:net'
import type { ProxyException, ProxySettings } from '../../config/sections/upstream-proxy.js'
import { withoutBrackets } from './address.js'
import { UpstreamProxy } from './upstream-proxy.js'

/** Says which proxy leads to a host, if any. `isPlainHttp` is false for HTTPS and for tunnels. */
export type ProxyChooser = (hostname: string, port: number, isPlainHttp: boolean) => UpstreamProxy | undefined

export function proxyChooser({ http, https, except, authorities }: ProxySettings): ProxyChooser {
  const proxyAt = (url: string | undefined) => (url === undefined ? undefined : new UpstreamProxy(url, authorities))
  const forHttp = proxyAt(http)
  const forHttps = https === http ? forHttp : proxyAt(https)
  const exceptions = except.map(matcherFor)
  return (hostname, port, isPlainHttp) => {
    const proxy = isPlainHttp ? forHttp : forHttps
    if (proxy === undefined) return undefined
    const host = withoutBrackets(hostname).replace(/\.$/, '')
    return exceptions.some((matches) => matches(host, port)) ? undefined : proxy
  }
}

/** A range matches only a host that is written as an address, so that no answer of DNS can choose the route. */
function matcherFor(exception: ProxyException): (host: string, port: number) => boolean {
  if (exception.kind === 'all') return () => true
  const isPort = (port: number): boolean => port === (exception.port ?? port)
  if (exception.kind === 'domain') return (host, port) => isPort(port) && `.${host}`.endsWith(`.${exception.name}`)
  const range = new BlockList()
  range.addSubnet(exception.address, exception.bits, familyOf(exception.address))
  return (host, port) => isPort(port) && isIP(host) !== 0 && range.check(host, familyOf(host))
}

function familyOf(address: string): 'ipv4' | 'ipv6' {
  return isIP(address) === 4 ? 'ipv4' : 'ipv6'
}
