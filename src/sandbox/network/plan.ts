// Decides what a sandbox's network holds. The sandbox has only a loopback interface, so all that a program can reach is
// its own servers and the listeners that are planned here, whose connections `relay.ts` takes to the gateway.
//
//   resolver.ts       answers every name with `CATCH_ALL_ADDRESS`
//   relay.ts          adds the token to each connection, and hands it to the gateway
//   server-name.ts    reads the host's name from the start of a TLS connection
//   publish.ts        shows a server in the sandbox to this machine
import { existsSync, readFileSync } from 'node:fs'
import { isIP } from 'node:net'
import { hostname } from 'node:os'
import { globTest } from '../../grants/scope/pattern.js'
import { CATCH_ALL_ADDRESS, isLocalhost, LOOPBACK_ADDRESS } from './resolver.js'

/** Each listener takes a descriptor and a moment of the start. The value is a round guess. */
const MAX_LISTENERS = 256
/** Bounds `no_proxy`, since a hosts file that blocks advertisers has many thousand names. The value is a round guess. */
const MAX_OWN_NAMES = 64
const WEB_PORTS = [80, 443]
/** The gateway port inside the sandbox, if its own number is one that the web's ports or the resolver could need. */
const SPARE_PORT = 7400
/** How clients spell the sandbox's own addresses. Only some of them understand a range. */
const OWN_ADDRESSES = ['localhost', '.localhost', '127.0.0.1', '127.0.0.0/8', '0.0.0.0', '::1']

/** A host and port that the config names. */
export interface NamedOrigin {
  /** A name, which may have a wildcard, or an IP address without brackets. */
  host: string
  /** Without a port, the config allows every port of the host. */
  port?: number | undefined
  /** Whether the gateway passes the host's connections uninspected. */
  tunnel?: boolean | undefined
}

export interface PlannedListener {
  address: string
  port: number
  /** Set if every connection is for this one host, which may speak any protocol. */
  tunnelTo?: string | undefined
}

export interface NetworkPlan {
  /** The port of `127.0.0.1` at which the sandbox has the gateway port. */
  gatewayPort: number
  /** The listeners that stand in for other hosts, and for this machine's services. */
  listeners: PlannedListener[]
  /** The addresses that the loopback interface needs besides its own. */
  addresses: string[]
  /** The hosts that are inside the sandbox, for `no_proxy`. */
  ownHosts: string[]
  /** The contents to show in place of the system's files about names, by the file's path. */
  files: Map<string, string>
}

/** `reservedPorts` are this machine's ports that are never forwarded. The first is the gateway port. */
export function planNetwork(origins: NamedOrigin[], reservedPorts: [number, ...number[]]): NetworkPlan {
  const gatewayPort = reservedPorts[0] >= 1024 ? reservedPorts[0] : SPARE_PORT
  const aliases = loopbackAliases()
  const listeners = new Map<string, PlannedListener>()
  for (const { host, port, tunnel } of [...WEB_PORTS.map((port): NamedOrigin => ({ host: '*', port })), ...origins]) {
    const address = addressOf(host)
    const isThisMachine = isLocalhost(host) || isLoopback(host) || aliases.has(host)
    const portsIfAny = isThisMachine && port === undefined ? listeningPorts() : []
    for (const each of port === undefined ? portsIfAny : [port]) {
      const key = `${address} ${each}`
      if (isThisMachine && (each === gatewayPort || reservedPorts.includes(each))) continue
      const tunnelTo = tunnel && address !== CATCH_ALL_ADDRESS ? host : listeners.get(key)?.tunnelTo
      listeners.set(key, { address, port: each, tunnelTo })
    }
  }
  const planned = [...listeners.values()].slice(0, MAX_LISTENERS)

  // A name that the config has is left to the resolver, so that it leads to the gateway and not into the sandbox.
  const namedHosts = origins.filter(({ host }) => host !== '*').map(({ host }) => globTest(host))
  const ownNames = [...new Map([[hostname().toLowerCase(), LOOPBACK_ADDRESS], ...aliases])]
    .slice(0, MAX_OWN_NAMES)
    .filter(([name]) => name !== 'localhost' && !namedHosts.some((matches) => matches(name)))
  const hosts = [['localhost', LOOPBACK_ADDRESS], ...ownNames].map(([name, address]) => `${address} ${name}\n`)
  return {
    gatewayPort,
    listeners: planned,
    addresses: [...new Set(planned.map(({ address }) => address))].filter((address) => !isLoopback(address)),
    ownHosts: [...OWN_ADDRESSES, ...ownNames.map(([name]) => name)],
    files: new Map([
      // `localhost` has one address, so that a server and its client cannot choose different ones.
      ['/etc/hosts', `${hosts.join('')}::1 ip6-localhost\n`],
      ['/etc/resolv.conf', `nameserver ${LOOPBACK_ADDRESS}\n`],
    ]),
  }
}

/** The address at which a program in the sandbox looks for a host. */
function addressOf(host: string): string {
  if (isIP(host)) return host
  return isLocalhost(host) ? LOOPBACK_ADDRESS : CATCH_ALL_ADDRESS
}

function isLoopback(address: string): boolean {
  return address === '::1' || (isIP(address) === 4 && address.startsWith('127.'))
}

/** The names that this machine's hosts file gives to loopback addresses, each with its first address. */
function loopbackAliases(): Map<string, string> {
  const aliases = new Map<string, string>()
  for (const line of textOf('/etc/hosts').split('\n')) {
    const [address = '', ...names] = line.replace(/#.*/, '').trim().toLowerCase().split(/\s+/)
    if (isLoopback(address)) for (const name of names) aliases.set(name, aliases.get(name) ?? address)
  }
  return aliases
}

/** The TCP ports on which this machine listens now. State `0A` is `TCP_LISTEN`. */
function listeningPorts(): number[] {
  const sockets = textOf('/proc/net/tcp') + textOf('/proc/net/tcp6')
  return [...sockets.matchAll(/:([\dA-F]{4}) 0+:0000 0A /g)].map(([, port = '']) => Number.parseInt(port, 16))
}

function textOf(file: string): string {
  return existsSync(file) ? readFileSync(file, 'utf8') : ''
}
