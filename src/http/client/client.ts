// The one interface through which Metegate opens outgoing connections. A map of this folder:
//
//   client.ts         `HttpClient`, which callers are handed
//   upstream-call.ts  one streamed call: its request, and the handler that receives its response
//   buffered.ts       calls whose response is read whole, up to a limit
//   dialer.ts         the implementation: name lookups, the address guard and the connection pools
//   address.ts        which addresses are public, and which reach one of our own ports
//   undici-call.ts    one call, as undici carries it out
//   node-request.ts   a request to a gateway from the SDK or a command, which must not load undici
import type { Socket } from 'node:net'
import { Refusal } from '../../grants/refusal.js'
import type { AddressPolicy } from './address.js'
import { RefusedError, type ResponseHandler, type UpstreamCall, type UpstreamRequest } from './upstream-call.js'

export interface HttpClient {
  /** Sends one request and streams its response into the handler. It never retries, and follows no redirect. */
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
