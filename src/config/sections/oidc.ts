import { z } from 'zod'
import { isSafeFromTampering } from '../../syntax/loopback.js'
import { ROLES } from '../roles.js'
import { hasCredentials } from '../url-credentials.js'
import { httpUrl, list, name, section, text } from '../values.js'
import { claimsRule } from './issuers.js'
import { profilePatterns } from './team.js'

/** Gives roles to the people whose claims pass `when`. It is required, since at some providers anyone has an account. */
const roleRule = section({
  when: claimsRule,
  role: list(z.enum(ROLES)).refine((roles) => roles.length > 0, 'give at least one role'),
  group: list(name).default([]),
  profiles: profilePatterns.optional(),
})

export const oidc = section({
  issuer: httpUrl
    .refine(isSafeFromTampering, 'sign-ins over http could be read or changed on the way; use https')
    .refine((url) => !hasCredentials(url), 'put credentials in `client_id` and `client_secret`, not in the URL'),
  client_id: text,
  client_secret: text.optional(),
  scopes: list(text).optional(),
  name_claim: text.default('email'),
  roles: list(roleRule).refine((rules) => rules.length > 0, 'give at least one rule, or nobody can sign in'),
})

export type OidcConfig = z.output<typeof oidc>
