import { z } from 'zod'
import { MIN_SECRET_LENGTH } from '../redaction/spellings.js'
import type { Issue } from './issues.js'
import { api } from './sections/apis.js'
import { egress } from './sections/egress.js'
import { issuer } from './sections/issuers.js'
import { ledger } from './sections/ledger.js'
import { modelProviders } from './sections/models.js'
import { monitorKeys } from './sections/monitor.js'
import { profile } from './sections/profile.js'
import { site } from './sections/sites.js'
import { certificate } from './sections/tls.js'
import { toolServers } from './sections/tools.js'
import { type ProxySettings, upstreamProxy } from './sections/upstream-proxy.js'
import { duration, endpoint, httpUrl, list, named, orUrl, section, text } from './values.js'

const storeSecret = z.string().min(16, 'a secret needs at least 16 characters')

/** The whole of `metegate.yaml`. */
export const configSchema = section({
  listen: section({
    gateway: endpoint.prefault('127.0.0.1:7400'),
    admin: endpoint.prefault('127.0.0.1:7401'),
  }).prefault({}),
  tls: section({ gateway: certificate.optional(), admin: certificate.optional() }).prefault({}),
  upstream_proxy: upstreamProxy.prefault({}),
  state: text.optional(),
  store: z
    .string()
    .regex(/^postgres(ql)?:\/\//, 'expected a postgres:// URL; leave it out for SQLite')
    .optional(),
  secret: storeSecret.optional(),
  next_secret: storeSecret.optional(),
  ledger: ledger.prefault({}),
  redact: list(
    text.pipe(
      z.string().min(MIN_SECRET_LENGTH, `a value needs at least ${MIN_SECRET_LENGTH} characters to be redacted`),
    ),
  ).default([]),
  lease: duration.refine((ms) => ms >= 1000 && ms <= 600_000, 'a lease lasts from 1s to 10m').prefault('5s'),
  approval_wait: duration.prefault('45s'),
  drain: duration.prefault('10s'),
  notify: orUrl(section({ url: httpUrl, secret: text.optional() })).optional(),
  models: modelProviders.prefault({}),
  tools: toolServers.prefault({}),
  ...monitorKeys,
  apis: named(api).prefault({}),
  egress: egress.prefault({}),
  issuers: named(issuer).prefault({}),
  sites: named(site).prefault({}),
  profiles: named(profile).prefault({}),
})

/** A shared store needs a `secret`, since nodes have no state directory in common to keep one in. */
export function storeIssues({ store, secret }: Pick<Config, 'store' | 'secret'>): Issue[] {
  const message = 'with `store`, give a `secret`, the same on every node, such as `secret: ${METEGATE_SECRET}`'
  return store !== undefined && secret === undefined ? [{ path: ['store'], message }] : []
}

/** A loaded config: the parsed file, and what was learnt while loading it. */
export interface Config extends z.output<typeof configSchema> {
  /** The config file's path. It is absolute, as are `directory` and `state`. */
  file: string
  /** The directory from which the config's relative paths start. */
  directory: string
  state: string
  /** The SHA-256 of the file's text. */
  hash: string
  /** What the config was made from: the file's text, and the text of each `${file:PATH}` by its absolute path. */
  inputs: { text: string; files: ReadonlyMap<string, string> }
  /** The file that `secret` is the whole text of, if it is. */
  secretFile?: string
  /** Values that must not leave the gateway, and the environment variables and files that they came from. */
  secrets: { values: string[]; variables: string[]; files: string[] }
  /** The whole URL of each policy engine that has credentials, by the address that stands for it in terms. */
  engines: ReadonlyMap<string, string>
  /** The proxies for outgoing connections, from `upstream_proxy` or else from the environment. */
  proxies: ProxySettings
}
