// Why a call failed, in words for the agent and the operator.
import { Refusal } from '../../grants/refusal.js'
import { HEADERS_TOO_LARGE, MAX_HEADER_BYTES, MAX_HEADERS, TOO_MANY_HEADERS } from '../wire/parser.js'
import { RefusedError, type UpstreamCall } from './upstream-call.js'

/** The type of a frame is its fourth byte. An HTTP/2 server opens with `SETTINGS`, or gives up with `GOAWAY`. */
const HTTP2_FRAME_TYPES = [0x04, 0x07]

/** The codes with which OpenSSL reports a certificate that no trusted authority has signed. */
const UNKNOWN_AUTHORITY = /^UNABLE_TO_(GET_ISSUER|VERIFY_LEAF)|SELF_SIGNED_CERT/
const HOW_TO_TRUST =
  "the gateway does not trust its certificate's authority; name that in upstream_proxy.ca_file if you use a proxy, or else in NODE_EXTRA_CA_CERTS"

/** A failure that this layer found itself, as opposed to one that the operating system or TLS reported. */
export class UpstreamError extends Error {
  override readonly name = 'UpstreamError'

  constructor(
    readonly code: string,
    message: string,
    /** Whether it will happen again until somebody changes a setting, so that waiting is no cure. */
    readonly isLasting = false,
  ) {
    super(message)
  }
}

/** It has the code that Node's own client gives a connection that closes early. */
export function closedEarly(): UpstreamError {
  return new UpstreamError('ECONNRESET', 'it closed the connection')
}

export function speaksOnlyHttp2(): UpstreamError {
  return new UpstreamError('HTTP2_ONLY', 'it speaks only HTTP/2, and Metegate needs it to accept HTTP/1.1 too', true)
}

export function invalidResponse(reason: string): UpstreamError {
  return new UpstreamError('INVALID_RESPONSE', `its reply is not valid HTTP/1.1: ${reason}`)
}

/** `firstBytes` is given if the parser gave up on the first bytes of the response. */
export function errorForParser(reason: string, firstBytes: Buffer | undefined): UpstreamError {
  if (firstBytes?.[0] === 0 && HTTP2_FRAME_TYPES.includes(firstBytes[3] ?? 0)) return speaksOnlyHttp2()
  if (reason === TOO_MANY_HEADERS)
    return new UpstreamError('HEADERS_TOO_LARGE', `it has more than ${MAX_HEADERS} headers`)
  if (reason !== HEADERS_TOO_LARGE) return invalidResponse(reason)
  return new UpstreamError('HEADERS_TOO_LARGE', `its headers are past the limit of ${MAX_HEADER_BYTES / 1024} KiB`)
}

/** The error in a few words: our own message, or else the system's code, such as `ECONNREFUSED`. */
export function describeFailure(error: unknown): string {
  if (error instanceof UpstreamError) return error.message
  if (!(error instanceof Error)) return String(error)
  const code = 'code' in error ? String(error.code) : error.name
  // The ledger would take a word after `SIGNATURE:` for a secret, so no colon follows the code.
  return UNKNOWN_AUTHORITY.test(code) ? `${code}, since ${HOW_TO_TRUST}` : code
}

export function refusalForFailure(error: Error, sent: UpstreamCall['sent']): Refusal {
  if (error instanceof RefusedError) return error.refusal
  const consequence =
    sent === 'no' ? 'Nothing was sent, and nothing was charged.' : 'The request may have been carried out.'
  return new Refusal('upstream_failed', `The server did not answer in full (${describeFailure(error)}). ${consequence}`)
}

export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown))
}
