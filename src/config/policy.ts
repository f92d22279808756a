import { type Config, configSchema } from './config.js'

/** The settings that may rightly differ between the nodes of one store. */
const OWN_TO_A_NODE = [
  'listen',
  'tls',
  'state',
  'store',
  'secret',
  'next_secret',
  'log_level',
  'drain',
  'overload',
  'upstream_proxy',
]

/**
 * The settings on which all nodes must agree, as a text to compare. Comments and layout do not show in it, and the
 * values of variables do. It holds credentials, so only a keyed digest of it may leave the process.
 */
export function policyOf(config: Config): string {
  const sites = [...config.sites].map(([name, site]) => [name, { ...site, listen: undefined, tls: undefined }])
  const settings = Object.entries({
    ...config,
    sites,
    ledger: config.ledger.archive_after,
    egress: { ...config.egress, cache: undefined },
  })
  const shared = settings.filter(([key]) => key in configSchema.shape && !OWN_TO_A_NODE.includes(key))
  return JSON.stringify(shared, (_, value) => (value instanceof Map || value instanceof Set ? [...value] : value))
}
