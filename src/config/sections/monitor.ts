import { z } from 'zod'
import { hasCredentials } from '../url-credentials.js'
import { headers, httpUrl, list, origin, orUrl, period, positive, section, text } from '../values.js'
import { oidc } from './oidc.js'

const hostName = text
  .refine((host) => /^[\w.-]+(:\d+)?$/.test(host), 'expected a host name, such as metegate.internal')
  .transform((host) => host.replace(/:\d+$/, '').toLowerCase())

/** A collector's bare address means its path for logs. */
const collector = httpUrl.transform((url) => (new URL(url).pathname === '/' ? new URL('/v1/logs', url).href : url))

const otlp = section({ url: collector, headers: headers.default({}) }).refine(
  (written) => !(hasCredentials(written.url) && 'authorization' in written.headers),
  'credentials in `url` set the Authorization header; remove one of the two',
)

/** The keys of the config that concern running the gateway, and not what it allows. */
export const monitorKeys = {
  admin: section({ url: origin.optional(), hosts: list(hostName).default([]), oidc: oidc.optional() }).prefault({}),
  log_level: z.enum(['debug', 'info', 'warn', 'error']).default('info'),
  stream: section({ stdout: z.boolean().default(false), otlp: orUrl(otlp).optional() }).prefault({}),
  overload: section({
    in_flight: positive.default(20_000),
    connections: positive.default(50_000),
    lag: period.prefault('1s'),
  }).prefault({}),
}
