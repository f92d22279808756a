// The proxy through which the gateway itself reaches the network, from the config or else from the usual variables.

import { X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { isIP } from 'node:net'
import { resolve } from 'node:path'
import type { z } from 'zod'
import { isLoopbackHost } from '../../syntax/loopback.js'
import { messageOf } from '../../syntax/messages.js'
import type { Issue } from '../issues.js'
import type { Environment } from '../source.js'
import { type Endpoint, list, orUrl, scalar, section, text } from '../values.js'

/** A proxy elsewhere would take these for its own machine, so they are reached directly, as in Go and in browsers. */
const THIS_MACHINE = ['localhost', '127.0.0.0/8', '::1', '0.0.0.0'].flatMap((entry) => readException(entry) ?? [])
const EXPECTED_URL = 'the http or https URL of a proxy, with no path and with any password percent-encoded'

/** Hosts that are reached directly: all of them, a range of addresses, or a name with all the names under it. */
export type ProxyException =
  | { kind: 'all' }
  | { kind: 'range'; address: string; bits: number; port?: number }
  | { kind: 'domain'; name: string; port?: number }

export const upstreamProxy = orUrl(
  section({
    url: scalar(`${EXPECTED_URL}, such as http://proxy.internal:3128`, readProxyUrl).optional(),
    except: list(scalar('a host, a domain such as .internal, a range such as 10.0.0.0/8, or *', readException)).default(
      [],
    ),
    ca_file: text.optional(),
  }),
)

/** The proxies in force, once the variables have been taken into account. */
export interface ProxySettings {
  /** The proxy's URL for plain HTTP, with any credentials. */
  http?: string | undefined
  /** The same for HTTPS and for tunnels. */
  https?: string | undefined
  except: ProxyException[]
  /** The PEM text of `ca_file`. */
  authorities?: string
  /** Says which variable was passed over, for the log. */
  warning?: string
}

interface ProxySections {
  upstream_proxy: z.output<typeof upstreamProxy>
  listen: { gateway: Endpoint }
}

/** Works out the proxies in force, and what is wrong with them. Without a `url`, the usual variables apply. */
export function proxySettings(
  { upstream_proxy: { url, except, ca_file }, listen }: ProxySections,
  directory: string,
  env: Environment,
): { proxies: ProxySettings; issues: Issue[] } {
  const issues: Issue[] = []
  const proxies: ProxySettings = { http: url, https: url, except: [...except] }
  if (url !== undefined && isOwnPort(url, listen.gateway)) {
    issues.push({
      path: ['upstream_proxy', 'url'],
      message: "this is the gateway's own port; name the company's proxy",
    })
  }
  try {
    if (ca_file !== undefined) proxies.authorities = readAuthorities(resolve(directory, ca_file))
  } catch (error) {
    const message = `cannot read a PEM certificate from ${ca_file}: ${messageOf(error)}`
    issues.push({ path: ['upstream_proxy', 'ca_file'], message })
  }
  // A request for a local server may hold its key, which must not leave for a proxy on another machine.
  if (url === undefined || !isLoopbackHost(new URL(url).hostname)) proxies.except.push(...THIS_MACHINE)
  if (url !== undefined) return { proxies, issues }

  const bypassed = (env.no_proxy || env.NO_PROXY || '').split(/[\s,]+/)
  proxies.except.push(...bypassed.flatMap((entry) => readException(entry) ?? []))
  if (proxies.except.some(({ kind }) => kind === 'all')) return { proxies, issues }
  for (const scheme of ['http', 'https'] as const) {
    const names = [`${scheme}_proxy`, `${scheme.toUpperCase()}_PROXY`, 'all_proxy', 'ALL_PROXY']
    const name = names.find((candidate) => env[candidate])
    if (name === undefined) continue
    // Many programs ignore this variable, so a machine that has it set can be expected to connect without it too.
    if (name.toLowerCase() === 'all_proxy' && /^socks/i.test(env[name] ?? '')) {
      proxies.warning = `the variable ${name} names a SOCKS proxy and is ignored; name an HTTP proxy in upstream_proxy`
      continue
    }
    const given = readProxyUrl(env[name] ?? '')
    const cure = 'correct it, or set `upstream_proxy: { except: "*" }` to connect directly'
    if (given === undefined) issues.push({ path: [], message: `the variable ${name} is not ${EXPECTED_URL}; ${cure}` })
    // A shell in which `metegate env` was run names this very gateway, which would then call itself for ever.
    else if (!isOwnPort(given, listen.gateway)) proxies[scheme] = given
  }
  return { proxies, issues }
}

/** As in curl, a proxy without a scheme speaks plain HTTP. */
function readProxyUrl(given: string): string | undefined {
  const url = URL.parse(given.includes('://') ? given.trim() : `http://${given.trim()}`)
  const isProxy = url !== null && /^https?:$/.test(url.protocol) && url.pathname + url.search + url.hash === '/'
  return isProxy ? url.href : undefined
}

/** Reads one entry of `except` or of `NO_PROXY`. Any but a range may end in a port. */
function readException(given: string): ProxyException | undefined {
  const entry = given.trim().toLowerCase()
  if (entry === '*') return { kind: 'all' }
  const [, bracketed, plain, portText] = /^(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?$/.exec(entry) ?? []
  const host = bracketed ?? plain ?? entry
  const port = portText === undefined ? undefined : Number(portText)
  const [, address = '', bitsText] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(host) ?? []
  if (isIP(address) !== 0) {
    const allBits = isIP(address) === 4 ? 32 : 128
    const bits = Number(bitsText ?? allBits)
    return bits <= allBits ? { kind: 'range', address, bits, port } : undefined
  }
  const name = /^(?:\*?\.)?([\w-]+(?:\.[\w-]+)*)\.?$/.exec(host)?.[1]
  return name === undefined ? undefined : { kind: 'domain', name, port }
}

function isOwnPort(url: string, gateway: Endpoint): boolean {
  const { hostname, port } = new URL(url)
  return port === String(gateway.port) && (isLoopbackHost(hostname) || hostname === gateway.host)
}

/** TLS would take a file with no certificate in it, and then trust nothing more. */
function readAuthorities(file: string): string {
  const pem = readFileSync(file, 'utf8')
  new X509Certificate(pem)
  return pem
}
