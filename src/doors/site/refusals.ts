import type { Refusal } from '../../grants/refusal.js'
import { withHeader } from '../../http/headers.js'
import { type Rendered, renderRefusal } from '../../http/server/refusal-response.js'
import { admissionInstructions, RESOURCE_METADATA } from './admission/metadata.js'
import { presentedToken } from './auth/authenticate.js'
import { DPOP_ALGORITHMS } from './auth/dpop.js'
import { CROSS_ORIGIN } from './cors.js'
import type { SiteRequest } from './modes/mode.js'

/** A longer target is left out of the challenge, or the header could overflow an edge's buffer. It is a round guess. */
const MAX_TARGET_IN_CHALLENGE = 2048

/** Renders a refusal so that any page can read it. A 401 also says how to get a contract. */
export function renderForSite(request: SiteRequest, refusal: Refusal): Rendered {
  const rendered = renderRefusal(refusal)
  rendered.headers.push(...CROSS_ORIGIN)
  if (rendered.status !== 401) return rendered
  const body = `${JSON.stringify({ ...JSON.parse(rendered.body), admission: admissionInstructions(request.site) })}\n`
  const headers = withHeader(rendered.headers, 'www-authenticate', challenge(request, refusal))
  return { status: 401, headers: withHeader(headers, 'content-length', String(Buffer.byteLength(body))), body }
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
