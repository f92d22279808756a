// A company's own proxy, through which the gateway reaches everything else.
import { existsSync, readFileSync } from 'node:fs'
import type { Socket } from 'node:net'
import { createSecureContext, rootCertificates, type SecureContext } from 'node:tls'
import { destinationOf } from '../../config/url-credentials.js'
import { type HeaderList, headerIn } from '../headers.js'
import { USER_AGENT } from '../user-agent.js'
import { MessageParser } from '../wire/parser.js'
import { handOver, headerLine } from '../wire/writer.js'
import { portOf, withoutBrackets } from './address.js'
import { describeFailure, UpstreamError } from './failures.js'

export class UpstreamProxy {
  /** Without brackets. */
  readonly hostname: string
  readonly port: number
  readonly hasTls: boolean
  /** The `Proxy-Authorization` line of each request to the proxy. It is empty if there are no credentials. */
  readonly authorizationLine: string
  /** The authorities that are trusted for the proxy and for servers behind it, if they are not just the usual ones. */
  readonly trust: SecureContext | undefined

  /** `authorities` is the PEM text of further ones, such as the one with which the proxy inspects TLS. */
  constructor(configured: string, authorities: string | undefined) {
    const url = new URL(configured)
    const { authorization } = destinationOf(configured).headers
    this.hostname = withoutBrackets(url.hostname)
    this.port = portOf(url)
    this.hasTls = url.protocol === 'https:'
    this.authorizationLine = authorization === undefined ? '' : headerLine('proxy-authorization', authorization)
    this.trust = authorities === undefined ? undefined : trustAlso(authorities)
  }

  /** Asks for a tunnel on a connection to the proxy. Once this resolves, the socket leads to `authority`. */
  openTunnel(socket: Socket, authority: string): Promise<void> {
    const lines = headerLine('host', authority) + headerLine('user-agent', USER_AGENT) + this.authorizationLine
    socket.write(`CONNECT ${authority} HTTP/1.1\r\n${lines}\r\n`, 'latin1')
    const parser = new MessageParser('response')
    parser.expectsNoBody = true
    return new Promise((resolve, reject) => {
      const settle = (error: Error | undefined, rest?: Buffer): void => {
        parser.free()
        handOver(socket.off('data', onData).off('end', onClose).off('close', onClose), rest)
        if (error === undefined) resolve()
        else reject(error)
      }
      const onClose = (): void => settle(this.unreachable(socket.errored ?? 'it closed the connection'))
      const onData = (bytes: Buffer): void => {
        const rest = parser.parse(bytes)
        const { head, error } = parser
        if (error !== undefined) settle(this.unreachable('its reply is not HTTP/1.1'))
        else if (head === undefined) return
        else if (head.status >= 300) settle(refusedByProxy(head.status, `a tunnel to ${authority}`))
        else if (head.status >= 200) settle(undefined, rest)
        else if (rest !== undefined) onData(rest)
      }
      socket.on('data', onData).on('end', onClose).on('close', onClose)
    })
  }

  /**
   * Throws if a response to a plain request is the proxy's own. Passed on, its 403 would be taken for the host's, and
   * its 407 for the gateway's. Squid marks its errors with a header, and other proxies follow RFC 9209.
   */
  checkResponse(status: number, headers: HeaderList): void {
    if (status < 400) return
    const lastHop = headerIn(headers, 'proxy-status')?.split(',').at(-1) ?? ''
    const isOwn = status === 407 || headerIn(headers, 'x-squid-error') !== undefined || /;\s*error=/.test(lastHop)
    if (isOwn) throw refusedByProxy(status, 'this request')
  }

  unreachable(cause: unknown): UpstreamError {
    const message = `the upstream proxy cannot be reached: ${describeFailure(cause)}`
    return new UpstreamError('PROXY_UNREACHABLE', message, true)
  }
}

function refusedByProxy(status: number, what: string): UpstreamError {
  if (status === 407) {
    const message = 'the upstream proxy wants credentials, or refused them; give them in upstream_proxy.url'
    return new UpstreamError('PROXY_REFUSED', message, true)
  }
  const cure = 'if the host is to be reached directly, list it under upstream_proxy.except'
  return new UpstreamError('PROXY_REFUSED', `the upstream proxy answered ${status} to ${what}; ${cure}`, status < 500)
}

/** Naming any authority replaces Node's own, so those are named too. Node itself ignores an extra file that is missing. */
function trustAlso(authorities: string): SecureContext {
  const extra = process.env.NODE_EXTRA_CA_CERTS ?? ''
  return createSecureContext({
    ca: [...rootCertificates, authorities, ...(existsSync(extra) ? [readFileSync(extra)] : [])],
  })
}
