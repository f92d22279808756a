// Connections from a command to a gateway. They are direct: in a shell that `metegate env` has set up, Node's own would
// go through the agent's proxy, with a user's token in them.
import { X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { connect, isIP, type Socket } from 'node:net'
import { type ConnectionOptions, connect as connectTls } from 'node:tls'

/** `certificate` is a file with the one certificate to trust, whatever names it is for. */
export function dialerFor({ protocol, hostname, port }: URL, certificate: string | undefined): () => Socket {
  const host = hostname.replace(/^\[|\]$/g, '')
  if (protocol !== 'https:') return () => connect({ host, port: Number(port || 80), allowHalfOpen: true }).setNoDelay()
  const options = { host, port: Number(port || 443), servername: isIP(host) ? undefined : host }
  const trust = pinnedTo(certificate)
  return () => connectTls({ ...options, ...trust }).setNoDelay()
}

/** A local gateway is reached by its loopback address, which its certificate is unlikely to name. */
export function pinnedTo(certificate: string | undefined): ConnectionOptions | undefined {
  if (certificate === undefined) return undefined
  const ca = new X509Certificate(readFileSync(certificate)).toString()
  return { ca, allowPartialTrustChain: true, checkServerIdentity: () => undefined }
}
