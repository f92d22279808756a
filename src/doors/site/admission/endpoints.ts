// The site's own URLs: metadata, and OAuth's token, device and revocation endpoints.

import { ACCESS_TOKEN_TYPE, DEVICE_CODE, JWT_BEARER, TOKEN_EXCHANGE } from '../../../admission/protocol.js'
import type { ServicesWith } from '../../../gate/open.js'
import { newSecret, tokenKey } from '../../../gate/tokens.js'
import { refusalFor } from '../../../grants/attestation/approval.js'
import { Refusal } from '../../../grants/refusal.js'
import { headerIn } from '../../../http/headers.js'
import type { HttpRequest, HttpResponse } from '../../../http/message.js'
import { DownstreamRequest } from '../../../relay/downstream-request.js'
import { refusalForFault } from '../../../store/faults.js'
import type { Tx } from '../../../store/store.js'
import type { Key } from '../../../store/table.js'
import { type Proof, readProof } from '../auth/dpop.js'
import { answerPreflight, isPreflight } from '../cors.js'
import { RefusalThrottle } from '../refusal-throttle.js'
import type { Site } from '../site.js'
import { type ContractIssuer, openClasses } from './contracts.js'
import { issueCode, pollCode } from './device-codes.js'
import {
  DEVICE_PATH,
  describeTerms,
  RESOURCE_METADATA,
  REVOKE_PATH,
  resourceMetadata,
  SERVER_METADATA,
  serverMetadata,
  TOKEN_PATH,
} from './metadata.js'
import { invalid, type OAuthBody, OAuthError, sendJson } from './oauth-reply.js'
import { withOnlyClasses } from './offer.js'
import { type Proposal, readProposal } from './proposal.js'

/** Limits a form, which anyone may send. It is a round figure with room for a JWT and its `authorization_details`. */
const MAX_FORM_BYTES = 64 * 1024
const OWN_PATH = /^\/\.(metegate\/|well-known\/oauth-(protected-resource([/?]|$)|authorization-server\/?(\?|$)))/
const HOW_TO_APPROVE = 'Give the user code to an approver of this site, who runs: metegate approvals approve USER_CODE'

/** Whether the gateway answers this target itself. The first test spares most requests the regular expression. */
export function isOwnPath(target: string): boolean {
  return target[1] === '.' && OWN_PATH.test(target)
}

/** Serves the paths for which `isOwnPath` is true. Errors are recorded and throttled as the site's refusals are. */
export class Endpoints {
  private readonly throttle = new RefusalThrottle()

  constructor(
    private readonly services: ServicesWith<'approvals' | 'refusals'>,
    private readonly contracts: ContractIssuer,
  ) {}

  async handle(site: Site, req: HttpRequest, res: HttpResponse): Promise<void> {
    const { method, target } = req
    if (isPreflight(req)) return answerPreflight(req, res)
    if (target.startsWith(SERVER_METADATA)) return sendJson(res, 200, serverMetadata(site))
    if (target.startsWith(RESOURCE_METADATA))
      return sendJson(res, 200, resourceMetadata(site, target.slice(RESOURCE_METADATA.length)))

    const path = target.replace(/\?.*/s, '')
    const reply = await this.answer(site, new DownstreamRequest(req, res), path).catch((error: unknown) => {
      const refusal = refusalForFault(error, this.services.log)
      return new OAuthError(refusal.next === 'wait' ? 'temporarily_unavailable' : 'server_error', refusal)
    })
    if (!(reply instanceof OAuthError)) return sendJson(res, 200, reply)
    if (reply.error !== 'authorization_pending') {
      const { requester: holder } = reply
      const attempted = { door: 'site', method, target: path, host: site.host, holder } as const
      await this.services.refusals.record(
        undefined,
        { ...attempted, ledgerData: holder && { ...holder } },
        reply.refusal,
      )
    }
    await this.throttle.apply()
    reply.send(res)
  }

  private async answer(site: Site, downstream: DownstreamRequest, path: string): Promise<OAuthBody | OAuthError> {
    const { req } = downstream
    if (path === DEVICE_PATH && req.method === 'GET') return { detail: HOW_TO_APPROVE }
    if (req.method !== 'POST' || ![TOKEN_PATH, DEVICE_PATH, REVOKE_PATH].includes(path)) {
      return invalid(`POST to one of the endpoints that ${site.url}${SERVER_METADATA} lists.`)
    }
    const form = await readForm(downstream)
    if (form instanceof OAuthError) return form
    if (path === REVOKE_PATH) return this.revoke(site, form)
    if (path === DEVICE_PATH) return this.authorizeDevice(site, form)

    const { services } = this
    const dpop = headerIn(req.headers, 'dpop')
    const proof =
      dpop === undefined ? undefined : await readProof(services.store, dpop, { method: 'POST', url: site.url + path })
    if (proof instanceof Refusal) return new OAuthError('invalid_dpop_proof', proof)
    const grantType = form.get('grant_type')
    if (grantType === DEVICE_CODE) {
      const code = await pollCode(services, site, form.get('device_code') ?? '')
      return code instanceof OAuthError ? code : this.exchange(site, code.proposal, proof, code.key)
    }
    if (grantType !== TOKEN_EXCHANGE && grantType !== JWT_BEARER) {
      return invalid(`grant_type must be ${TOKEN_EXCHANGE}.`, grantType ? 'unsupported_grant_type' : 'invalid_request')
    }
    const proposal = await readProposal(services, site, form, grantType === JWT_BEARER ? 'assertion' : 'subject_token')
    return proposal instanceof OAuthError ? proposal : this.exchange(site, proposal, proof)
  }

  /** Answers with a token for the proposal's contract, or with a device code if the contract needs an approval. */
  private async exchange(
    site: Site,
    proposal: Proposal,
    proof?: Proof,
    deviceCode?: Key,
  ): Promise<OAuthBody | OAuthError> {
    const { store } = this.services
    const { deal: agreed, vouching: attested } = proposal
    const secret = newSecret('mgt')
    const token = { key: tokenKey(secret), ttlMs: site.config.token_ttl, proof, deviceCode }
    const result = await this.contracts.issue(agreed, attested, token)
    if (result instanceof Refusal) return refusedContract(result, proposal)
    if (!('tokenEndsAt' in result)) {
      return new OAuthError('authorization_pending', refusalFor(result), await issueCode(store, site, proposal, result))
    }
    const { grant, tokenEndsAt } = result
    const openTerms = withOnlyClasses(await this.contracts.termsOf(grant.id), openClasses(grant))
    const granted = describeTerms({ ...openTerms, limits: grant.limits }, site.url)
    const secondsTo = (time: number): number => Math.max(0, Math.round((time - store.now()) / 1000))
    return {
      access_token: secret,
      token_type: proof ? 'DPoP' : 'Bearer',
      issued_token_type: ACCESS_TOKEN_TYPE,
      expires_in: secondsTo(tokenEndsAt),
      scope: agreed.actions.join(' '),
      contract_id: grant.id,
      contract_expires_in: secondsTo(grant.ends_at),
      authorization_details: [{ type: 'admission', ...granted, actions: agreed.actions, purpose: grant.purpose }],
    }
  }

  /** The device authorization endpoint (RFC 8628) answers with a device code, even if no approval is needed. */
  private async authorizeDevice(site: Site, form: URLSearchParams): Promise<OAuthBody | OAuthError> {
    const jwtField = form.has('assertion') ? 'assertion' : 'subject_token'
    const proposal = await readProposal(this.services, site, form, jwtField)
    if (proposal instanceof OAuthError) return proposal
    const result = await this.contracts.issue(proposal.deal, proposal.vouching)
    if (result instanceof Refusal) return refusedContract(result, proposal)
    return issueCode(this.services.store, site, proposal, 'tokenEndsAt' in result ? undefined : result)
  }

  /** Revokes a token but not its contract. The answer is the same whether or not the token was known (RFC 7009). */
  private async revoke(site: Site, form: URLSearchParams): Promise<OAuthBody | OAuthError> {
    const { store } = this.services
    const secret = form.get('token')
    if (!secret) return invalid('token is missing.')
    const key = tokenKey(secret)
    if (await store.view([key], (rows) => rows.get(key)?.audience !== site.name)) return {}
    const remove = (tx: Tx): void => {
      tx.delete(key)
      tx.publish(key)
    }
    await store.transact([key], remove, { allowOnLowDisk: true })
    return {}
  }
}

function refusedContract(refusal: Refusal, { deal, unacceptable }: Proposal): OAuthError {
  return new OAuthError(oauthErrorCodeOf(refusal) ?? unacceptable, refusal, {}, deal.holder)
}

function oauthErrorCodeOf({ code, next, details }: Refusal): string | undefined {
  if (next === 'wait') return 'temporarily_unavailable'
  if (code === 'approval_denied') return 'access_denied'
  if (code === 'conflict') return 'invalid_grant'
  return code === 'no_grant' && details.reason === 'dpop' ? 'invalid_dpop_proof' : undefined
}

async function readForm(downstream: DownstreamRequest): Promise<URLSearchParams | OAuthError> {
  if (!/^application\/x-www-form-urlencoded\b/i.test(headerIn(downstream.req.headers, 'content-type') ?? '')) {
    return invalid('Send the parameters as application/x-www-form-urlencoded.')
  }
  const body = await downstream.readBody(MAX_FORM_BYTES)
  if (body instanceof Refusal) return invalid(body.detail)
  const form = new URLSearchParams(body.toString())
  // No parameter may be repeated (RFC 6749, section 3.2), except these two (RFC 8693, section 2.1).
  const names = [...form.keys()].filter((name) => name !== 'resource' && name !== 'audience')
  return new Set(names).size === names.length ? form : invalid('A parameter is given twice.')
}
