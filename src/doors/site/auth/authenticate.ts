// Finds a contract's token in a request, and identifies its bearer.

import { TOKEN_HEADER } from '../../../admission/protocol.js'
import type { Caller } from '../../../gate/authenticate.js'
import type { ServicesWith } from '../../../gate/open.js'
import { tokenKey } from '../../../gate/tokens.js'
import type { Holder } from '../../../grants/identity.js'
import { Refusal } from '../../../grants/refusal.js'
import { type HeaderList, headerIn } from '../../../http/headers.js'
import type { HttpRequest } from '../../../http/message.js'
import { refusalForOutage } from '../../../store/faults.js'
import type { Site } from '../site.js'
import { proofRefusal, readProof, useProof } from './dpop.js'

const OUR_TOKEN = /^(?:(bearer|dpop) +)?(mgt_\S+)$/i

export interface PresentedToken {
  secret: string
  /** Whether the token came under the scheme `DPoP`. */
  dpop: boolean
}

/** A refusal of a workload whose identity is known, although it has no usable contract. */
export interface RefusedHolder {
  refusal: Refusal
  holder: Holder
}

/** Whether an `Authorization` header holds a Metegate token. Any other value is meant for the origin. */
export function isOurToken(authorization: string | undefined): boolean {
  return authorization !== undefined && OUR_TOKEN.test(authorization)
}

/** Reads the token. A malformed `Metegate-Authorization` gives an empty one, so that the request is refused. */
export function presentedToken(headers: HeaderList): PresentedToken | undefined {
  const own = headerIn(headers, TOKEN_HEADER)
  const match = OUR_TOKEN.exec(String(own ?? headerIn(headers, 'authorization')))
  if (match === null) return own === undefined ? undefined : { secret: '', dpop: false }
  return { secret: match[2] ?? '', dpop: match[1]?.toLowerCase() === 'dpop' }
}

/** Finds the holder of the request's token, and checks its DPoP proof if it is bound to a key. */
export async function identifyBearer(
  services: ServicesWith<'gate' | 'authenticator'>,
  site: Site,
  req: HttpRequest,
  token: PresentedToken,
): Promise<Caller | Refusal | RefusedHolder> {
  const { gate, store } = services
  const caller = await gate.identify(token.secret, site.name)
  if (caller instanceof Refusal && caller.code === 'token_expired') return withHolder(services, token, caller)
  if (caller instanceof Refusal || caller.token?.bound_to === undefined) return caller
  if (!token.dpop) return proofRefusal('send the token under the scheme DPoP')
  const target = { method: req.method, url: site.url + req.target, token: token.secret }
  const proof = await readProof(store, headerIn(req.headers, 'dpop'), target)
  if (proof instanceof Refusal) return proof
  if (proof.thumbprint !== caller.token.bound_to) return proofRefusal('this one was made with another key')
  return (await store.transact([proof.key], (tx) => useProof(tx, proof)).catch(refusalForOutage)) ?? caller
}

/** Names the holder of an expired token. A barred workload can get no new one, so its attempts would have no name. */
async function withHolder(
  { store, authenticator }: ServicesWith<'authenticator'>,
  { secret }: PresentedToken,
  refusal: Refusal,
): Promise<Refusal | RefusedHolder> {
  try {
    const token = await store.peek(tokenKey(secret))
    const holder = token && (await authenticator.lineage(token.grant))
    return holder === undefined ? refusal : { refusal, holder }
  } catch (error) {
    return refusalForOutage(error)
  }
}
