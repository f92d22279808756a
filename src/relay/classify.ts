import type { RequestRules } from '../config/sections/classes.js'
import { type Address, type Args, CLASSES, type Class, factsOf, stricter } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { normalisePath, type Path } from '../grants/scope/path.js'
import { foldPath, prefixTest, type Test, widePrefixTest } from '../grants/scope/pattern.js'
import { compileRule, type Rule } from '../grants/scope/rule.js'
import { ScopeIndex } from '../grants/scope/scope-index.js'

export type HttpAddress = Exclude<Address, { kind: 'tools' }>

interface CompiledRule {
  class: Class
  method: string | undefined
  path: string
  surely: Test
  perhaps: Test
  when: Rule | undefined
}

export function defaultClass(method: string): Class {
  if (method === 'GET' || method === 'HEAD' || method === 'OPTIONS') return 'read'
  return method === 'POST' || method === 'PUT' || method === 'PATCH' ? 'write' : 'irreversible'
}

/** The class of an HTTP request: its method's, unless the operator's rules say otherwise. The strictest match wins. */
export class Classifier {
  private readonly rules: CompiledRule[]
  /** In lower case, since a rule perhaps matches a path in any. */
  private readonly shortlist: ScopeIndex<CompiledRule>

  constructor(rules?: RequestRules) {
    this.rules = CLASSES.flatMap((kind) =>
      (rules?.[kind] ?? []).map(({ method, path, when }) => ({
        class: kind,
        method,
        path,
        surely: prefixTest(path),
        perhaps: widePrefixTest(path),
        when: when === undefined ? undefined : compileRule(when),
      })),
    )
    this.shortlist = new ScopeIndex(this.rules, ({ path }) => [['paths', normalisePath(path).toLowerCase()]])
  }

  /** A rule can make a request milder only if it surely matches; it makes it stricter if it might. */
  classify(method: string, address: HttpAddress, args: Args | undefined): Class | Refusal | 'needs_body' {
    const { interpretations: readings } = address.path
    let sure: Class | undefined
    let floor: Class = 'read'
    for (const rule of this.near(address.path)) {
      const named = rule.method === undefined || rule.method === method || (rule.method === 'GET' && method === 'HEAD')
      if (!named || !readings.some(rule.perhaps)) continue
      const { when } = rule
      if (when?.variables.has('args') && args === undefined) return 'needs_body'
      const verdicts = readings.map((path) => {
        const facts = when && factsOf({ address, method, args }, when.variables, path)
        if (facts === undefined) return true
        return facts instanceof Refusal ? facts : when?.test(facts)
      })
      const refusal = verdicts.find((verdict) => verdict instanceof Refusal)
      if (refusal !== undefined) return refusal
      if (verdicts.some((verdict) => verdict !== false)) floor = stricter(floor, rule.class)
      if (verdicts.every((verdict) => verdict === true) && readings.every(rule.surely)) sure = rule.class
    }
    return stricter(sure ?? defaultClass(method), floor)
  }

  private near({ raw, query, interpretations: readings }: Path): readonly CompiledRule[] {
    if (this.rules.length === 0) return this.rules
    return this.shortlist.for({ kind: 'paths', path: { raw, query, interpretations: readings.map(foldPath) } })
  }
}
