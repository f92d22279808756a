import ipaddr from 'ipaddr.js'

/**
 * Which addresses a request may reach.
 * - `public`: only the public internet. It is for hosts that an agent chose.
 * - `private`: any address but the gateway's own ports. It is for upstreams that the config names.
 * - `any`: the gateway's own ports too. It is for the webhook, policy engines, the OTLP collector and key sets, which
 *   the config names and which may stand behind the gateway's own site door.
 */
export type AddressPolicy = 'public' | 'private' | 'any'

export interface SocketAddress {
  address: string
  port: number
}

type ParsedAddress = ipaddr.IPv4 | ipaddr.IPv6

/** Azure's platform address lies in public space, but only ever reaches the machine's own host agent. */
const PLATFORM_ADDRESS = '168.63.129.16'
const GLOBAL_UNICAST = ipaddr.IPv6.parseCIDR('2000::/3')
const NAT64 = ipaddr.IPv6.parseCIDR('64:ff9b::/96')

/** Whether the text is an IP address on the public internet. An IPv6 address that wraps an IPv4 one is judged by that. */
export function isPublicAddress(text: string): boolean {
  return ipaddr.isValid(text) && isPublic(ipaddr.process(text))
}

function isPublic(address: ParsedAddress): boolean {
  if (address instanceof ipaddr.IPv4) return address.range() === 'unicast' && address.toString() !== PLATFORM_ADDRESS
  const embedded = new ipaddr.IPv4(address.toByteArray().slice(12))
  // On an IPv6-only network every IPv4 host has an address of this form (RFC 6052).
  if (address.match(NAT64)) return isPublic(embedded)
  if (isIsatap(address) && !isPublic(embedded)) return false
  // `range()` calls whatever it does not know unicast, `::127.0.0.1` included.
  return address.match(GLOBAL_UNICAST) && address.range() === 'unicast'
}

/** An ISATAP address (RFC 5214 §6.1) tunnels to the IPv4 address in its last 32 bits. */
function isIsatap({ parts }: ipaddr.IPv6): boolean {
  return (parts[4] === 0 || parts[4] === 0x200) && parts[5] === 0x5efe
}

/** Whether a connection to `target` would arrive at `listener`, on a machine whose interfaces have `localAddresses`. */
export function reachesListener(
  target: SocketAddress,
  listener: SocketAddress,
  localAddresses: () => string[],
): boolean {
  if (target.port !== listener.port) return false
  const to = ipaddr.process(target.address)
  const bound = ipaddr.process(listener.address)
  // Dialing 0.0.0.0 or :: reaches this machine.
  if (to.range() === 'unspecified' || isSame(to, bound)) return true
  if (bound.range() !== 'unspecified') return false
  return to.range() === 'loopback' || localAddresses().some((local) => isSame(to, ipaddr.process(local)))
}

/** Compares bytes, since a zone (`%eth0`) is no part of the address. */
function isSame(a: ParsedAddress, b: ParsedAddress): boolean {
  return Buffer.from(a.toByteArray()).equals(Buffer.from(b.toByteArray()))
}

/** A URL writes an IPv6 address in brackets; sockets and certificates take it bare. */
export function withoutBrackets(hostname: string): string {
  return hostname.startsWith('[') ? hostname.slice(1, -1) : hostname
}

/** The URL's port, or else its scheme's default. */
export function portOf(url: URL): number {
  if (url.port !== '') return Number(url.port)
  return url.protocol === 'https:' ? 443 : 80
}
