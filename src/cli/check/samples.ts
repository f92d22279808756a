// `check` cannot try every address that a pattern matches, so it tries one typical address for each pattern.
import type { Address } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { readPath } from '../../grants/scope/path.js'
import { originOf } from '../../grants/scope/pattern.js'
import { SCOPE_KINDS, type Scope } from '../../grants/scope/scope.js'

/** A made-up word that stands for whatever a wildcard could match. Only another wildcard covers it. */
export const ANYTHING = 'zq0zq'

/** A pattern of a scope, with an address that is typical of it. */
export interface PatternSample {
  kind: Address['kind']
  index: number
  pattern: string
  address: Address
}

export function samplesOf(scope: Scope): PatternSample[] {
  return SCOPE_KINDS.flatMap((kind) =>
    (scope[kind] ?? []).flatMap((pattern, index) => {
      const filled = pattern === '*' && kind === 'urls' ? 'https://*/' : pattern
      const address = addressOf(kind, filled.replace(/:\*(?=\/|$)/, ':1').replace(/\*+/g, ANYTHING))
      return address === undefined ? [] : { kind, index, pattern, address }
    }),
  )
}

/** The address that a target stands for, as the ledger or a scope spells it. */
export function addressOf(kind: Address['kind'], target: string): Address | undefined {
  if (kind === 'tools' || kind === 'models') return { kind, name: target }
  const [, head = '', rest = ''] = (kind === 'urls' ? /^(\w+:\/\/[^/?]*)(.*)$/s : /^([^/?]*)(.*)$/s).exec(target) ?? []
  const path = readPath(Buffer.from(rest.startsWith('/') ? rest : `/${rest}`).toString('latin1'))
  if (path instanceof Refusal) return undefined
  if (kind === 'paths') return { kind, path }
  if (kind === 'apis') return { kind, api: head, path }
  return URL.canParse(head) ? { kind, origin: originOf(new URL(head)), path } : undefined
}
