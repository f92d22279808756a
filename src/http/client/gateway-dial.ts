// Connections to a gateway from a command or a sandbox. They are direct: in a shell that `metegate env` has set up,
// Node's own would go through the agent's proxy, with a user's token in them.
import { X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { connect, isIP, type Socket } from 'node:net'
import { type ConnectionOptions, connect as connectTls } from 'node:tls'
import { withoutBrackets } from './address.js'

/** Returns a function that connects to the URL. `certificate` is a file with the one certificate to trust. */
export function dialerFor({ protocol, hostname, port }: URL, certificate: string | undefined): () => Socket {
  const host = withoutBrackets(hostname)
  if (protocol !== 'https:') return () => connect({ host, port: Number(port || 80), allowHalfOpen: true }).setNoDelay()
  const options = { host, port: Number(port || 443), servername: isIP(host) ? undefined : host }
  const trust = pinnedTo(certificate)
  return () => connectTls({ ...options, ...trust }).setNoDelay()
}

/** Trusts one certificate, whatever its names: a local gateway's is unlikely to name its loopback address. */
export function pinnedTo(certificate: string | undefined): ConnectionOptions | undefined {
  if (certificate === undefined) return undefined
  const ca = new X509Certificate(readFileSync(certificate)).toString()
  return { ca, allowPartialTrustChain: true, checkServerIdentity: () => undefined }
}
