// What is valid in a config, but will not do what its author expects.
import type { Config } from '../../config/config.js'
import type { Issue } from '../../config/issues.js'
import { CompiledScope, SCOPE_KINDS } from '../../grants/scope/scope.js'
import type { Allowance, Terms } from '../../grants/terms.js'
import { type Sample, samplesOf } from './samples.js'
import { Targets } from './targets.js'

/** Allowances are compared in pairs. */
const MAX_COMPARED = 500

interface CheckedAllowance {
  allowance: Allowance
  scope: CompiledScope
  samples: Sample[]
}

/** `listed` has the tools of those servers that were asked. */
export function warningsIn(config: Config, listed: Map<string, string[]>): Issue[] {
  const targets = new Targets(config, listed)
  const inProfiles = [...config.profiles].flatMap(([profile, terms]) => {
    const studied = terms.allowances.map(
      (allowance): CheckedAllowance => ({
        allowance,
        scope: new CompiledScope(allowance.scope),
        samples: samplesOf(allowance.scope),
      }),
    )
    const compared = studied.slice(0, MAX_COMPARED)
    const issues = [
      ...studied.flatMap(({ allowance, samples }) =>
        samples.flatMap((sample) => within(allowance, [sample.kind, sample.index], targets.flawIn(allowance, sample))),
      ),
      ...compared.flatMap((one, index) => {
        const peers = (some: CheckedAllowance[]): CheckedAllowance[] =>
          some.filter(({ allowance }) => allowance.class === one.allowance.class)
        return [
          ...shadowed(one, peers(compared.slice(0, index))),
          ...fallsThrough(one, peers(compared.slice(index + 1))),
        ]
      }),
      ...unpooled(terms, isOffered(config, profile)),
    ]
    return issues.map(({ path, message }) => ({ path: ['profiles', profile, ...path], message }))
  })
  return [...targets.idleRules(), ...inProfiles]
}

function within({ name }: Allowance, path: PropertyKey[], message: string | undefined): Issue[] {
  return message === undefined ? [] : [{ path: ['allow', name, ...path], message }]
}

function shadowed({ allowance, samples }: CheckedAllowance, earlier: CheckedAllowance[]): Issue[] {
  return samples.flatMap(({ kind, index, pattern, address }) => {
    const first = earlier.find(({ scope, allowance: { scope: written } }) => {
      const takesMethods =
        !written.methods || allowance.scope.methods?.every((method) => written.methods?.includes(method))
      return !scope.conditional && !written.except && takesMethods && scope.names(address) === 'inside'
    })
    const message = first && `"${pattern}" never draws here: "${first.allowance.name}" comes first and covers it`
    return within(allowance, [kind, index], message)
  })
}

/** A request that `when` or `except` turns away goes on to the later allowances. */
function fallsThrough({ allowance, scope, samples }: CheckedAllowance, later: CheckedAllowance[]): Issue[] {
  // Sending the rest to a person is what such a pair is for.
  const wider = later.filter(
    (next) => !next.scope.conditional && (next.allowance.approve === 'none' || allowance.approve !== 'none'),
  )
  const catcher = (key: string, catches: (next: CheckedAllowance) => boolean): Issue[] => {
    const name = wider.find(catches)?.allowance.name
    return within(allowance, [key], name && `what this turns away falls through to "${name}", which allows it`)
  }
  const overlaps = (next: CheckedAllowance): boolean => coversAny(next.scope, samples) || coversAny(scope, next.samples)
  const excepted = exceptedBy(allowance, samples)
  // One that names just what was excepted is meant to take it.
  const swallows = (next: CheckedAllowance): boolean => coversAny(next.scope, excepted) && overlaps(next)
  return [...(scope.conditional ? catcher('when', overlaps) : []), ...catcher('except', swallows)]
}

function coversAny(scope: CompiledScope, samples: Pick<Sample, 'address'>[]): boolean {
  return samples.some(({ address }) => scope.names(address) === 'inside')
}

/** A bare path among the exceptions cuts into every API and URL of the scope. */
function exceptedBy({ scope }: Allowance, samples: Sample[]): Pick<Sample, 'address'>[] {
  const kinds = SCOPE_KINDS.filter((kind) => scope[kind] !== undefined)
  return (scope.except ?? []).flatMap((pattern): Pick<Sample, 'address'>[] => {
    if (!pattern.startsWith('/')) return samplesOf(Object.fromEntries(kinds.map((kind) => [kind, [pattern]])))
    const cut = samplesOf({ paths: [pattern] })[0]?.address
    return cut?.kind === 'paths' ? samples.map(({ address }) => ({ address: { ...address, path: cut.path } })) : []
  })
}

function unpooled({ limits, pool, allowances }: Terms, offered: boolean): Issue[] {
  const units = new Set(allowances.flatMap(({ cost }) => Object.keys(cost ?? {})))
  return [...units].flatMap((unit) => {
    // An offer's profile gets a pool from its limits.
    if (pool === undefined ? offered && unit in limits.totals : unit in pool.quota.totals) return []
    const spender = allowances.find(({ cost }) => cost?.[unit] !== undefined)
    const message = `${unit} is spent with no pool, so each new grant can spend as much again; add \`pool: { per: 1d, spend: { ${unit}: N } }\``
    return spender === undefined ? [] : within(spender, ['spend'], message)
  })
}

function isOffered({ sites }: Config, name: string): boolean {
  return [...sites.values()].some(({ offers }) => offers.some(({ profile }) => profile === name))
}
