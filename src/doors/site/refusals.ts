import type { Refusal } from '../../grants/refusal.js'
import { withHeader } from '../../http/headers.js'
import { renderRefusal } from '../../http/server/refusal-response.js'
import { admissionInstructions, RESOURCE_METADATA } from './admission/metadata.js'
import { presentedToken } from './auth/authenticate.js'
import { DPOP_ALGORITHMS } from './auth/dpop.js'
import { CROSS_ORIGIN } from './cors.js'
import type { SiteRefusal, SiteRequest } from './modes/mode.js'
import { PAGE_TYPE, refusalPage, wantsPage } from './refusal-page.js'

/** A longer target is left out of the challenge, or the header could overflow an edge's buffer. It is a round guess. */
const MAX_TARGET_IN_CHALLENGE = 2048

/**
 * Renders a refusal so that any page can read it. A 401 also says how to get a contract, and so does a 429 if a contract
 * `wouldHelp`.
 */
export function renderForSite(request: SiteRequest, refusal: Refusal, wouldHelp = false): SiteRefusal {
  const rendered = { ...renderRefusal(refusal), refusal }
  const { status, headers } = rendered
  headers.push(...CROSS_ORIGIN)
  if (status !== 401 && !(status === 429 && wouldHelp)) return rendered
  const admission = admissionInstructions(request.site, status)
  const challenged = { ...rendered, headers: withHeader(headers, 'www-authenticate', challenge(request, refusal)) }
  return withBody(challenged, `${JSON.stringify({ ...JSON.parse(rendered.body), admission })}\n`)
}

/** Sends a refusal to the client itself, or to an edge that passes it on whole. A browser gets it as a page. */
export function sendToClient(request: SiteRequest, asJson: SiteRefusal): void {
  const { req, res } = request.downstream
  const { status, headers, body } = wantsPage(req) ? asPage(request, asJson) : asJson
  res.writeHead(status, headers).end(body)
}

function asPage(request: SiteRequest, asJson: SiteRefusal): SiteRefusal {
  const headers = withHeader(asJson.headers, 'content-type', PAGE_TYPE)
  return withBody({ ...asJson, headers }, refusalPage(request, asJson.refusal, asJson.body))
}

function withBody(rendered: SiteRefusal, body: string): SiteRefusal {
  return { ...rendered, body, headers: withHeader(rendered.headers, 'content-length', String(Buffer.byteLength(body))) }
}

/** The value of `WWW-Authenticate` (RFC 6750, section 3; RFC 9449, section 7.1; RFC 9728, section 5.1). */
function challenge({ site, downstream }: SiteRequest, refusal: Refusal): string {
  const { target: sent, headers } = downstream.req
  const quotable = sent.replace(/["\\]/g, encodeURIComponent)
  const target = quotable.length > MAX_TARGET_IN_CHALLENGE ? '' : quotable
  const metadata = `resource_metadata="${site.url}${RESOURCE_METADATA}${target}", realm="admission"`
  const dpop = `DPoP algs="${DPOP_ALGORITHMS.join(' ')}", ${metadata}`
  if (refusal.details.reason === 'dpop') return `${dpop}, error="invalid_dpop_proof"`
  const token = presentedToken(headers)
  if (token !== undefined) return `${token.dpop ? dpop : `Bearer ${metadata}`}, error="invalid_token"`
  return site.offers.some(({ config }) => config.dpop) ? `Bearer ${metadata}, ${dpop}` : `Bearer ${metadata}`
}
