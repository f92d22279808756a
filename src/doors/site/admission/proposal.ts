// Reads a request for a contract: who asks, for what, and what the site would give.
import { JWT_TYPE } from '../../../admission/protocol.js'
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

export const ACCESS_TOKEN_TYPE = 'urn:ietf:params:oauth:token-type:access_token'
const JWT_TYPES = [JWT_TYPE, 'urn:ietf:params:oauth:token-type:id_token', ACCESS_TOKEN_TYPE]

export interface Proposal {
  deal: AgreedTerms
  vouching: WriteAttestation | undefined
  /** The error for an identity that is turned down: RFC 8693 and RFC 7523 each have their own. */
  unacceptable: string
}

/** `field` is the form's field that holds the workload's JWT. */
export async function propose(
  services: Services,
  site: Site,
  form: URLSearchParams,
  field: 'subject_token' | 'assertion',
): Promise<Proposal | OAuthError> {
  const unacceptable = field === 'assertion' ? 'invalid_grant' : 'invalid_request'
  const jwt = form.get(field)?.trim()
  if (!jwt) return invalid(`${field} is missing: send the workload's JWT.`)
  const ask = flawIn(form, site) ?? askIn(form, site)
  if (ask instanceof OAuthError) return ask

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
  const countered = counterOffer(site.name, site.offers, identities, ask)
  if (countered === 'ineligible') {
    return new OAuthError(unacceptable, new Refusal('forbidden', 'No offer of this site is open to this workload.'))
  }
  if (countered === 'disjoint') {
    const refusal = new Refusal('out_of_scope', 'Nothing that was asked for is on offer to this workload.')
    return new OAuthError(
      form.get('authorization_details') ? 'invalid_authorization_details' : 'invalid_scope',
      refusal,
    )
  }
  return { deal: countered.deal, vouching: await vouch(services, countered), unacceptable }
}

function flawIn(form: URLSearchParams, site: Site): OAuthError | undefined {
  if (!JWT_TYPES.includes(form.get('subject_token_type') || JWT_TYPE))
    return invalid(`subject_token_type must be ${JWT_TYPE}.`)
  if ((form.get('requested_token_type') || ACCESS_TOKEN_TYPE) !== ACCESS_TOKEN_TYPE) {
    return invalid(`requested_token_type must be ${ACCESS_TOKEN_TYPE}.`)
  }
  if (form.get('actor_token')) return invalid('actor_token is not supported: a workload asks for itself.')
  const targets = [...form.getAll('resource'), ...form.getAll('audience')].filter((target) => target !== '')
  const elsewhere = targets.some((target) => !URL.canParse(target) || new URL(target).origin !== site.url)
  return elsewhere ? invalid(`Tokens from here are good only at ${site.url}.`, 'invalid_target') : undefined
}

/** `scope` is a shorter way to give the actions. With both, the token has what both name. */
function askIn(form: URLSearchParams, site: Site): AuthorizationDetails | OAuthError {
  const details = form.get('authorization_details')
  const ask = details ? readAuthorizationDetails(details, site.url) : NO_DETAILS
  if (typeof ask === 'string') return invalid(ask, 'invalid_authorization_details')
  const scope =
    form
      .get('scope')
      ?.split(' ')
      .filter((word) => word !== '') ?? []
  if (scope.length === 0) return ask
  const named = CLASSES.filter((kind) => scope.includes(kind))
  if (named.length < new Set(scope).size) return invalid(`scope takes ${CLASSES.join(', ')}.`, 'invalid_scope')
  return { ...ask, actions: named.filter((kind) => ask.actions?.includes(kind) ?? true) }
}

/** Rules see only what the issuer has signed. The purpose is the asker's own word, and is shown to people alone. */
async function vouch(
  services: Services,
  { deal, offer, identity }: CounterOffer,
): Promise<WriteAttestation | undefined> {
  if (deal.actions.every((kind) => kind === 'read')) return undefined
  const rule = offer.config.approve
  if (rule === 'orchestrator') return { need: { kind: rule }, notes: [] }
  if ('quorum' in rule) return { need: { kind: 'people', ...rule }, notes: [] }
  const facts = { claims: identity.claims, actions: deal.actions }
  const person = {
    need: { kind: 'people', quorum: 1 },
    notes: ["The offer's policy did not allow it."],
  } satisfies WriteAttestation
  if ('policy' in rule)
    return compileRule(rule.policy).test(facts) === true ? { evidence: { rule: 'policy', ...rule } } : person
  const input = { action: 'contract', profile: deal.profile, ...deal.holder, ...facts }
  const answer = (await askEngines([{ id: 'contract', url: rule.engine, input }], new Map(), services)).get('contract')
  if (!answer?.allow) return person
  return { evidence: { rule: 'engine', engine: new URL(rule.engine).pathname, decision: answer.decision } }
}
