import type { Config } from '../../config/config.js'
import { readHostPattern } from '../../config/sections/egress.js'
import { globTest, originOf, readUrlPattern } from '../../grants/scope/pattern.js'
import { withoutBrackets } from '../../http/client/address.js'
import type { NamedOrigin } from '../../sandbox/network/plan.js'

/** Lists the hosts and ports that the config lets agents ask the proxy for, so that a sandbox can listen in their place. */
export function namedOrigins({ egress, apis, models, profiles }: Config): NamedOrigin[] {
  const scopes = [...profiles.values()].flatMap(({ allowances }) => allowances.flatMap(({ scope }) => scope.urls ?? []))
  const patterns = [...new Set(scopes)].flatMap((text) => readUrlPattern(text) ?? [])
  const hosts = [...egress.hosts].flatMap(([name, { tunnel, private: isPrivate }]): NamedOrigin[] => {
    const { host = name, port } = readHostPattern(name) ?? {}
    if (port !== undefined) return [{ host, port, tunnel }]
    const covering = isPrivate ? patterns.filter((pattern) => globTest(pattern.host)(host)) : []
    return covering.map((pattern) => ({ host, port: pattern.port, tunnel }))
  })
  const upstreams = [...apis.values(), ...models.values()].map(({ url }) => originOf(new URL(url)))
  const all: NamedOrigin[] = [...hosts, ...upstreams, ...patterns.filter(({ port }) => port !== undefined)]
  return all.map(({ host, port, tunnel }) => ({ host: withoutBrackets(host), port, tunnel }))
}
