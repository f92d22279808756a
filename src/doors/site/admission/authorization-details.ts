// What a workload asks for: RFC 9396 `authorization_details` of the type `admission`.
import { z } from 'zod'
import { describeIssues } from '../../../config/issues.js'
import { quota } from '../../../config/sections/profile.js'
import { scalar, section } from '../../../config/values.js'
import { type Quota, tighter } from '../../../grants/meters/meter.js'
import { CLASSES, type Class } from '../../../grants/operation.js'

// These limits keep a request's terms small enough to store and to show to an approver. All are round guesses.
const MAX_ENTRIES = 8
const MAX_LOCATIONS = 32
const MAX_LOCATION_LENGTH = 2048
const MAX_PURPOSE_LENGTH = 1000
const LOCATION = /^(\/(?!\/)|https?:\/\/)[^?#\\]*$/i

/**
 * What a workload asks for. The offer decides whatever is left out. The offer also decides how long a contract lasts,
 * since a workload that could end one early would get a fresh quota.
 */
export interface AuthorizationDetails {
  /** The classes that the token is to carry. */
  actions?: Class[]
  /** Path prefixes by class. */
  paths: Partial<Record<Class, string[]>>
  purpose?: string
  limits: Quota
}

const location = scalar(`a URL or a path of up to ${MAX_LOCATION_LENGTH} characters, without a query`, (text) =>
  text.length <= MAX_LOCATION_LENGTH && LOCATION.test(text) && URL.canParse(text, 'http://site') ? text : undefined,
)

const entry = section({
  type: z.literal('admission'),
  actions: z.array(z.enum(CLASSES)).min(1).optional(),
  locations: z.array(location).min(1).max(MAX_LOCATIONS).optional(),
  purpose: z.string().max(MAX_PURPOSE_LENGTH).optional(),
  limits: quota.optional(),
})
const entries = z.array(entry).min(1).max(MAX_ENTRIES)

export const NO_DETAILS: AuthorizationDetails = { paths: {}, limits: { totals: {} } }

/** Merges the entries into one request, or says what is wrong with them. Locations on other sites are ignored. */
export function readAuthorizationDetails(json: string, siteUrl: string): AuthorizationDetails | string {
  let written: unknown
  try {
    written = JSON.parse(json)
  } catch {
    return 'authorization_details is not JSON'
  }
  const parsed = entries.safeParse(written)
  if (!parsed.success) {
    const [issue] = describeIssues(parsed.error.issues, ['authorization_details'])
    return `${issue?.path.join('.')}: ${issue?.message}`
  }

  const requested = structuredClone(NO_DETAILS)
  for (const { actions, locations = ['/'], purpose, limits } of parsed.data) {
    const urls = locations.map((text) => new URL(text, siteUrl))
    const paths = urls.filter(({ origin }) => origin === siteUrl).map((url) => url.pathname)
    for (const kind of actions ?? CLASSES) requested.paths[kind] = [...(requested.paths[kind] ?? []), ...paths]
    if (actions !== undefined) requested.actions = [...(requested.actions ?? []), ...actions]
    if (limits !== undefined) requested.limits = tighter(requested.limits, limits)
    requested.purpose ??= purpose
  }
  return requested
}
