// The one interface through which Metegate opens outgoing connections. A map of this folder:
//
//   client.ts         `HttpClient`, which callers are handed
//   upstream-call.ts  one streamed call: its request, and the handler that receives its response
//   buffered.ts       calls whose response is read whole, up to a limit
//   dialer.ts         the implementation, which joins the parts below
//   address-guard.ts  name lookups, and whether a policy allows their answers
//   address.ts        which addresses are public, and which reach one of our own ports
//   pool.ts           idle connections by route.ts, and the start of each call
//   connector.ts      opening a socket: TCP, TLS, and the way through upstream-proxy.ts
//   proxy-chooser.ts  which hosts are reached through a proxy
//   connection.ts     reading responses from one socket, and whether it may be used again
//   call.ts           one call on a connection: its upload, backpressure and timeouts. request-head.ts makes its head
//   failures.ts       why a call failed, in words
//   node-request.ts   a request to a gateway from the SDK or a command, which must load no package
import type { Socket } from 'node:net'
import { Refusal } from '../../grants/refusal.js'
import type { AddressPolicy } from './address.js'
import { RefusedError, type ResponseHandler, type UpstreamCall, type UpstreamRequest } from './upstream-call.js'

export interface HttpClient {
  /**
   * Sends one request and streams its response into the handler, which is not called before this returns. It follows no
   * redirect, and retries only as `isRepeatable` allows.
   */
  send(request: UpstreamRequest, handler: ResponseHandler): UpstreamCall
  /** Opens a bare TCP connection, for a tunnel. */
  connect(hostname: string, port: number, policy: AddressPolicy): Promise<Socket>
  /** Runs the address guard without connecting. Rejects with `AddressForbidden`, or with the resolver's error. */
  check(hostname: string, port: number, policy: AddressPolicy): Promise<unknown>
  /** Whether the name's addresses are remembered and the guard allows them, so that `check` is not needed. */
  isKnownToPass(hostname: string, port: number, policy: AddressPolicy): boolean
}

/** The address guard's verdict that a request's policy does not allow its host. */
export class AddressForbidden extends RefusedError {
  override readonly name = 'AddressForbidden'
  readonly code = 'ADDRESS_FORBIDDEN'

  constructor(reason: string) {
    super(new Refusal('address_forbidden', `${reason}. Do not retry it.`))
  }
}
