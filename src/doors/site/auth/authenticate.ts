// Who a request says it is from: the bearer of a token, or the operator of a bot.

import type { IncomingHttpHeaders, IncomingMessage } from 'node:http'
import { TOKEN_HEADER } from '../../../admission/protocol.js'
import { type Caller, refusalForOutage } from '../../../gate/authenticate.js'
import type { ServicesWith } from '../../../gate/open.js'
import { Refusal } from '../../../grants/refusal.js'
import { type AuthorizationDetails, NO_DETAILS } from '../admission/authorization-details.js'
import type { ContractIssuer } from '../admission/contracts.js'
import { counterOffer } from '../admission/offer.js'
import type { Site } from '../site.js'
import { verifyOperator } from './bot-auth.js'
import { readProof, unproved, useProof } from './dpop.js'

const OUR_TOKEN = /^(?:(bearer|dpop) +)?(mgt_\S+)$/i
const READS: AuthorizationDetails = { ...NO_DETAILS, actions: ['read'] }

export interface PresentedToken {
  secret: string
  dpop: boolean
}

/** Any other `Authorization` is the origin's business. */
export function isOurs(authorization: string | undefined): boolean {
  return authorization !== undefined && OUR_TOKEN.test(authorization)
}

export function presentedToken(headers: IncomingHttpHeaders): PresentedToken | undefined {
  const own = headers[TOKEN_HEADER]
  const match = OUR_TOKEN.exec(String(own ?? headers.authorization))
  if (match === null) return own === undefined ? undefined : { secret: '', dpop: false }
  return { secret: match[2] ?? '', dpop: match[1]?.length === 'dpop'.length }
}

export class SiteAuthenticator {
  constructor(
    private readonly services: ServicesWith<'gate'>,
    private readonly contracts: ContractIssuer,
  ) {}

  /** Undefined if the request names nobody. */
  async identify(
    site: Site,
    req: IncomingMessage,
    token: PresentedToken | undefined,
  ): Promise<Caller | Refusal | undefined> {
    if (token === undefined) return req.headers['signature-agent'] === undefined ? undefined : this.operator(site, req)
    const caller = await this.services.gate.identify(token.secret, site.name)
    if (caller instanceof Refusal || caller.token?.bound_to === undefined) return caller
    if (!token.dpop) return unproved('send the token under the scheme DPoP')
    return (await this.checkProof(site, req, token, caller.token.bound_to)) ?? caller
  }

  private async checkProof(
    site: Site,
    req: IncomingMessage,
    { secret }: PresentedToken,
    thumbprint: string,
  ): Promise<Refusal | undefined> {
    const { store } = this.services
    const use = { method: req.method ?? '', url: site.url + req.url, token: secret }
    const proof = await readProof(store, req.headers.dpop, use)
    if (proof instanceof Refusal) return proof
    if (proof.thumbprint !== thumbprint) return unproved('this one was made with another key')
    return store.transact([proof.key], (tx) => useProof(tx, proof)).catch(refusalForOutage)
  }

  /** A trusted operator's signature stands for the identity of a read-only contract, which is made on first sight. */
  private async operator(
    site: Site,
    { method = '', url, headers }: IncomingMessage,
  ): Promise<Caller | Refusal | undefined> {
    const identity = await verifyOperator({ method, url: site.url + url, headers }, site.trustedIssuers)
    const countered = identity && counterOffer(site.name, site.offers, [identity], READS)
    return typeof countered === 'object' ? this.contracts.reader(countered.deal) : undefined
  }
}
