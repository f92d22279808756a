// The site's own URLs: metadata, and OAuth's token, device and revocation endpoints.

import type { IncomingMessage, ServerResponse } from 'node:http'
import { DEVICE_CODE, TOKEN_EXCHANGE } from '../../../admission/protocol.js'
import type { ServicesWith } from '../../../gate/open.js'
import { newSecret, tokenKey } from '../../../gate/tokens.js'
import { type Approval, approvalStatus, refusalFor } from '../../../grants/attestation/approval.js'
import { Refusal } from '../../../grants/refusal.js'
import { DownstreamRequest } from '../../../relay/downstream-request.js'
import { refusalForFault } from '../../../store/faults.js'
import type { Tx } from '../../../store/store.js'
import { type Proof, readProof } from '../auth/dpop.js'
import { answerPreflight, isPreflight } from '../cors.js'
import { RefusalThrottle } from '../refusal-throttle.js'
import type { Site } from '../site.js'
import { openClasses } from './contract-index.js'
import type { ContractIssuer, IssuedContract, TokenOptions } from './contracts.js'
import { findWaiting, issueCode } from './device-codes.js'
import {
  DEVICE_PATH,
  describeTerms,
  JWT_BEARER,
  RESOURCE_METADATA,
  REVOKE_PATH,
  resourceMetadata,
  SERVER_METADATA,
  serverMetadata,
  TOKEN_PATH,
} from './metadata.js'
import { invalid, type OAuthBody, OAuthError, sendJson } from './oauth-reply.js'
import { onlyOf } from './offer.js'
import { ACCESS_TOKEN_TYPE, type Proposal, propose } from './proposal.js'

const MAX_FORM_BYTES = 64 * 1024
const POLL_INTERVAL_S = 1
const OWN_PATH = /^\/\.(metegate\/|well-known\/oauth-(protected-resource([/?]|$)|authorization-server\/?(\?|$)))/

export function isOwnPath(target: string): boolean {
  return target[1] === '.' && OWN_PATH.test(target)
}

export class Endpoints {
  private readonly throttle = new RefusalThrottle()

  constructor(
    private readonly services: ServicesWith<'approvals' | 'refusals'>,
    private readonly contracts: ContractIssuer,
  ) {}

  async handle(site: Site, req: IncomingMessage, res: ServerResponse): Promise<void> {
    const { method = '', url: target = '' } = req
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
      await this.services.refusals.record(
        undefined,
        { door: 'site', method, target: path, host: site.host },
        reply.refusal,
        reply.about,
      )
    }
    await this.throttle.apply()
    reply.send(res)
  }

  private async answer(site: Site, downstream: DownstreamRequest, path: string): Promise<OAuthBody | OAuthError> {
    const { req } = downstream
    if (path === DEVICE_PATH && req.method === 'GET') {
      return {
        detail: 'Give the user code to an approver of this site, who runs: metegate approvals approve USER_CODE',
      }
    }
    if (req.method !== 'POST' || ![TOKEN_PATH, DEVICE_PATH, REVOKE_PATH].includes(path)) {
      return invalid(`POST to one of the endpoints that ${site.url}${SERVER_METADATA} lists.`)
    }
    const form = await readForm(downstream)
    if (form instanceof OAuthError) return form
    if (path === REVOKE_PATH) return this.giveUp(site, form)
    if (path === DEVICE_PATH) return this.startWaiting(site, form)

    const use = { method: 'POST', url: site.url + path }
    const proof =
      req.headers.dpop === undefined ? undefined : await readProof(this.services.store, req.headers.dpop, use)
    if (proof instanceof Refusal) return new OAuthError('invalid_dpop_proof', proof)
    const grantType = form.get('grant_type')
    if (grantType === DEVICE_CODE) return this.poll(site, form, proof)
    if (grantType !== TOKEN_EXCHANGE && grantType !== JWT_BEARER) {
      return invalid(`grant_type must be ${TOKEN_EXCHANGE}.`, grantType ? 'unsupported_grant_type' : 'invalid_request')
    }
    const proposal = await propose(this.services, site, form, grantType === JWT_BEARER ? 'assertion' : 'subject_token')
    return proposal instanceof OAuthError ? proposal : this.exchange(site, proposal, proof)
  }

  private async exchange(
    site: Site,
    proposal: Proposal,
    proof?: Proof,
    code?: TokenOptions['code'],
  ): Promise<OAuthBody | OAuthError> {
    const secret = newSecret('mgt')
    const minting = { key: tokenKey(secret), ttl_ms: site.config.token_ttl, proof, code }
    const result = await this.contracts.issue(proposal.deal, proposal.vouching, minting)
    if (result instanceof Refusal) return declined(result, proposal)
    if ('tokenEndsAt' in result)
      return this.tokenReply(site, result, proposal, { access_token: secret, token_type: proof ? 'DPoP' : 'Bearer' })
    return new OAuthError('authorization_pending', refusalFor(result), await this.deviceCode(site, proposal, result))
  }

  private async tokenReply(
    site: Site,
    { grant, tokenEndsAt }: IssuedContract,
    { deal }: Proposal,
    token: OAuthBody,
  ): Promise<OAuthBody> {
    const terms = await this.contracts.termsOf(grant.id)
    const secondsTo = (time: number): number => Math.max(0, Math.round((time - this.services.store.now()) / 1000))
    const granted = describeTerms({ ...onlyOf(terms, openClasses(grant)), limits: grant.limits }, site.url)
    return {
      ...token,
      issued_token_type: ACCESS_TOKEN_TYPE,
      expires_in: secondsTo(tokenEndsAt),
      scope: deal.actions.join(' '),
      contract_id: grant.id,
      contract_expires_in: secondsTo(grant.ends_at),
      authorization_details: [{ type: 'admission', ...granted, actions: deal.actions, purpose: grant.purpose }],
    }
  }

  private async startWaiting(site: Site, form: URLSearchParams): Promise<OAuthBody | OAuthError> {
    const proposal = await propose(this.services, site, form, form.has('assertion') ? 'assertion' : 'subject_token')
    if (proposal instanceof OAuthError) return proposal
    const result = await this.contracts.issue(proposal.deal, proposal.vouching)
    if (result instanceof Refusal) return declined(result, proposal)
    return this.deviceCode(site, proposal, 'tokenEndsAt' in result ? undefined : result)
  }

  private async deviceCode(site: Site, proposal: Proposal, approval: Approval | undefined): Promise<OAuthBody> {
    const { store } = this.services
    const { secret, expires_at } = await issueCode(store, proposal, approval)
    return {
      device_code: secret,
      user_code: approval?.id ?? 'APPROVED',
      verification_uri: site.url + DEVICE_PATH,
      expires_in: Math.floor((expires_at - store.now()) / 1000),
      interval: POLL_INTERVAL_S,
    }
  }

  private async poll(site: Site, form: URLSearchParams, proof: Proof | undefined): Promise<OAuthBody | OAuthError> {
    const { store } = this.services
    const waiting = await findWaiting(store, form.get('device_code') ?? '')
    if (waiting?.proposal.deal.holder.site !== site.name) {
      return invalid('The device code is not known here, or has been used.', 'invalid_grant')
    }
    const { key, code, proposal } = waiting
    const stillOffered = site.offers.some(({ config }) => config.profile === proposal.deal.profile)
    if (store.now() >= code.expires_at || !stillOffered)
      return invalid('The device code has expired. Ask again.', 'expired_token')
    const approval = code.approval === undefined ? undefined : await this.services.approvals.find(code.approval)
    if (approval !== undefined && approvalStatus(approval, store.now()) === 'pending') {
      return new OAuthError('authorization_pending', refusalFor(approval))
    }
    return this.exchange(site, { ...proposal, unacceptable: 'access_denied' }, proof, key)
  }

  /** RFC 7009: the answer is the same whether or not the token was known. The contract stays as it is. */
  private async giveUp(site: Site, form: URLSearchParams): Promise<OAuthBody | OAuthError> {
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

function declined(refusal: Refusal, { deal, unacceptable }: Proposal): OAuthError {
  return new OAuthError(errorFor(refusal) ?? unacceptable, refusal, {}, { ...deal.holder })
}

function errorFor({ code, next, details }: Refusal): string | undefined {
  if (next === 'wait') return 'temporarily_unavailable'
  if (code === 'approval_denied') return 'access_denied'
  if (code === 'conflict') return 'invalid_grant'
  return code === 'no_grant' && details.reason === 'dpop' ? 'invalid_dpop_proof' : undefined
}

async function readForm(downstream: DownstreamRequest): Promise<URLSearchParams | OAuthError> {
  if (!/^application\/x-www-form-urlencoded\b/i.test(downstream.req.headers['content-type'] ?? '')) {
    return invalid('Send the parameters as application/x-www-form-urlencoded.')
  }
  const body = await downstream.readBody(MAX_FORM_BYTES)
  if (body instanceof Refusal) return invalid(body.detail)
  const form = new URLSearchParams(body.toString())
  const names = [...form.keys()].filter((name) => name !== 'resource' && name !== 'audience')
  return new Set(names).size === names.length ? form : invalid('A parameter is given twice.')
}
