// Requests to a gateway from the SDK and from commands. This file imports only Node: the SDK may load no package, and
// loading the connection layer would slow the start of every command. The gateway itself sends through `HttpClient`.
import { request as httpRequest, type IncomingMessage } from 'node:http'
import type { Socket } from 'node:net'
import type { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'

export interface NodeRequest {
  method: string
  /** The request target: a path and query, or a whole URL if the gateway is used as a proxy. */
  path: string
  headers: Record<string, string>
  body?: string | Uint8Array | ReadableStream<Uint8Array>
  /** Aborts the request, or the response's body, with the signal's reason. */
  signal?: AbortSignal
  /** Limits how long the connection may be silent. By default there is no limit. */
  idleTimeoutMs?: number
  /** Opens the connection, in place of Node's global agent. */
  createConnection?: () => Socket
  /** Makes the error to reject with when the connection fails. */
  connectionError(cause: Error): Error
}

/** A response's head, and its body as a stream. */
export type NodeResponse = Readable &
  Pick<IncomingMessage, 'statusCode' | 'statusMessage' | 'headersDistinct' | 'socket'>

/** Sends one request to `origin`, and resolves as soon as the response's head has come. */
export async function sendWithNode(origin: string, request: NodeRequest): Promise<NodeResponse> {
  const { method, path, headers, body, signal, idleTimeoutMs, createConnection, connectionError } = request
  const { protocol, hostname } = new URL(origin)
  const send = protocol === 'https:' ? (await import('node:https')).request : httpRequest
  // Node would take the TLS server name from the `Host` header, which names another host in a proxied request.
  const isIpAddress = /^[\d.]+$|:/.test(hostname)
  const options = { method, path, headers, createConnection, servername: isIpAddress ? '' : hostname }
  return new Promise((resolve, reject) => {
    const outgoing = send(origin, options)
    let incoming: IncomingMessage | undefined
    const destroy = (why: Error): void => void (incoming ?? outgoing).destroy(why)
    const abort = (): void => destroy(signal?.reason)
    signal?.addEventListener('abort', abort)
    if (idleTimeoutMs !== undefined) {
      outgoing.setTimeout(idleTimeoutMs, () => destroy(new Error('the gateway did not answer')))
    }
    outgoing.on('close', () => signal?.removeEventListener('abort', abort))
    outgoing.on('error', (cause) => reject(signal?.aborted ? signal.reason : connectionError(cause)))
    outgoing.on('response', (response) => {
      incoming = response
      resolve(response)
    })
    if (typeof body !== 'object' || body instanceof Uint8Array) outgoing.end(body)
    else pipeline(body, outgoing).catch((cause) => reject(connectionError(cause)))
  })
}
