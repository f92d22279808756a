// Reads a request for a contract: who asks, for what, and what the site would give.
import { ACCESS_TOKEN_TYPE, JWT_TYPE } from '../../../admission/protocol.js'
import { KeysUnavailable } from '../../../auth/key-set.js'
import { askEngines } from '../../../gate/approvals/policy-engine.js'
import type { Services } from '../../../gate/services.js'
import { CLASSES } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'
import { compileRule } from '../../../grants/scope/rule.js'
import { verifyWorkload, type WorkloadIdentity } from '../auth/workload.js'
import type { Site } from '../site.js'
import { type AuthorizationDetails, NO_DETAILS, readAuthorizationDetails } from './authorization-details.js'
import type { WriteAttestation } from './contracts.js'
import { TOKEN_PATH } from './metadata.js'
import { invalid, OAuthError } from './oauth-reply.js'
import { type AgreedTerms, type CounterOffer, counterOffer } from './offer.js'

const JWT_TYPES = [JWT_TYPE, 'urn:ietf:params:oauth:token-type:id_token', ACCESS_TOKEN_TYPE]

/** A verified request for a contract. It is stored as JSON while it waits, so its members have their stored names. */
export interface Proposal {
  deal: AgreedTerms
  /** What permits the writes that were asked for. It is unset if only reads were. */
  vouching: WriteAttestation | undefined
  /** The error code for an identity that is turned down. RFC 8693 and RFC 7523 each have their own. */
  unacceptable: string
}

/** Verifies the workload's JWT, which is in the form's `field`, and picks the offer that best fits the request. */
export async function readProposal(
  services: Services,
  site: Site,
  form: URLSearchParams,
  field: 'subject_token' | 'assertion',
): Promise<Proposal | OAuthError> {
  const unacceptable = field === 'assertion' ? 'invalid_grant' : 'invalid_request'
  const jwt = form.get(field)?.trim()
  if (!jwt) return invalid(`${field} is missing: send the workload's JWT.`)
  const requested = checkParameters(form, site) ?? readRequested(form, site)
  if (requested instanceof OAuthError) return requested

  let identities: WorkloadIdentity[] | string
  try {
    identities = await verifyWorkload(jwt, [site.url, `${site.url}/`, site.url + TOKEN_PATH], site.trustedIssuers)
  } catch (error) {
    if (!(error instanceof KeysUnavailable)) throw error
    return new OAuthError('temporarily_unavailable', new Refusal('overloaded', `${error.message}. Retry shortly.`))
  }
  if (typeof identities === 'string') {
    return new OAuthError(unacceptable, new Refusal('no_grant', `The ${field} is not accepted: ${identities}.`))
  }
  const offered = counterOffer(site.name, site.offers, identities, requested)
  if (offered === 'ineligible') {
    return new OAuthError(unacceptable, new Refusal('forbidden', 'No offer of this site is open to this workload.'))
  }
  if (offered === 'disjoint') {
    const error = form.get('authorization_details') ? 'invalid_authorization_details' : 'invalid_scope'
    const refusal = new Refusal('out_of_scope', 'Nothing that was asked for is on offer to this workload.')
    return new OAuthError(error, refusal)
  }
  return { deal: offered.agreed, vouching: await attestWrites(services, offered), unacceptable }
}

/** Checks the optional parameters of RFC 8693, section 2.1. */
function checkParameters(form: URLSearchParams, site: Site): OAuthError | undefined {
  const subjectType = form.get('subject_token_type') || JWT_TYPE
  if (!JWT_TYPES.includes(subjectType)) return invalid(`subject_token_type must be ${JWT_TYPE}.`)
  const requestedType = form.get('requested_token_type') || ACCESS_TOKEN_TYPE
  if (requestedType !== ACCESS_TOKEN_TYPE) return invalid(`requested_token_type must be ${ACCESS_TOKEN_TYPE}.`)
  if (form.get('actor_token')) return invalid('actor_token is not supported: a workload asks for itself.')
  const targets = [...form.getAll('resource'), ...form.getAll('audience')].filter((target) => target !== '')
  const elsewhere = targets.some((target) => !URL.canParse(target) || new URL(target).origin !== site.url)
  return elsewhere ? invalid(`Tokens from here are good only at ${site.url}.`, 'invalid_target') : undefined
}

/** Reads what is asked for. `scope` is a shorter way to give the actions. With both, the token has what both name. */
function readRequested(form: URLSearchParams, site: Site): AuthorizationDetails | OAuthError {
  const details = form.get('authorization_details')
  const requested = details ? readAuthorizationDetails(details, site.url) : NO_DETAILS
  if (typeof requested === 'string') return invalid(requested, 'invalid_authorization_details')
  const scope = (form.get('scope') ?? '').split(' ').filter((word) => word !== '')
  if (scope.length === 0) return requested
  const named = CLASSES.filter((kind) => scope.includes(kind))
  if (named.length < new Set(scope).size) return invalid(`scope takes ${CLASSES.join(', ')}.`, 'invalid_scope')
  return { ...requested, actions: named.filter((kind) => requested.actions?.includes(kind) ?? true) }
}

/**
 * Applies the offer's `approve` rule to a request for writes. A policy sees only what the issuer has signed. The
 * purpose is the workload's own claim, so only people see it. A person may still approve what a policy does not allow.
 */
async function attestWrites(services: Services, offered: CounterOffer): Promise<WriteAttestation | undefined> {
  const { actions, profile, holder } = offered.agreed
  if (actions.every((kind) => kind === 'read')) return undefined
  const rule = offered.offer.config.approve
  if (rule === 'orchestrator') return { need: { kind: rule }, notes: [] }
  if ('quorum' in rule) return { need: { kind: 'people', ...rule }, notes: [] }
  const facts = { claims: offered.identity.claims, actions }
  if ('policy' in rule) {
    if (compileRule(rule.policy).test(facts) === true) return { evidence: { rule: 'policy', ...rule } }
  } else {
    const input = { action: 'contract', profile, ...holder, ...facts }
    const answers = await askEngines([{ id: 'contract', url: rule.engine, input }], new Map(), services)
    const answer = answers.get('contract')
    const engine = new URL(rule.engine).pathname
    if (answer?.allow) return { evidence: { rule: 'engine', engine, decision: answer.decision } }
  }
  return { need: { kind: 'people', quorum: 1 }, notes: ["The offer's policy did not allow it."] }
}
