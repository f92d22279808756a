import type { RequestRules } from '../config/sections/classes.js'
import { type Address, type Args, CLASSES, type Class, factsOf, stricter } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { normalisePath } from '../grants/scope/path.js'
import { foldPath, prefixTest, type Test, widePrefixTest } from '../grants/scope/pattern.js'
import { compileRule, type Rule } from '../grants/scope/rule.js'
import { ScopeIndex } from '../grants/scope/scope-index.js'

export type HttpAddress = Exclude<Address, { kind: 'models' | 'tools' }>

/** One of the operator's rules that give requests a class. */
interface HttpClassRule {
  class: Class
  method: string | undefined
  path: string
  /** Whether a path is below the rule's as it is spelled. */
  surelyMatches: Test
  /** Whether a lenient server, such as one that ignores case, could take a path to be below the rule's. */
  mayMatch: Test
  when: Rule | undefined
}

export function defaultClass(method: string): Class {
  if (method === 'GET' || method === 'HEAD' || method === 'OPTIONS') return 'read'
  return method === 'POST' || method === 'PUT' || method === 'PATCH' ? 'write' : 'irreversible'
}

/** Gives an HTTP request its class: its method's, unless the operator's rules say otherwise. The strictest wins. */
export class Classifier {
  private readonly rules: HttpClassRule[]
  /** The rules by path. The keys are in lower case, since a rule may match a path in any case. */
  private readonly index: ScopeIndex<HttpClassRule>

  constructor(rules?: RequestRules) {
    this.rules = CLASSES.flatMap((kind) =>
      (rules?.[kind] ?? []).map(({ method, path, when }) => ({
        class: kind,
        method,
        path,
        surelyMatches: prefixTest(path),
        mayMatch: widePrefixTest(path),
        when: when === undefined ? undefined : compileRule(when),
      })),
    )
    this.index = new ScopeIndex(this.rules, ({ path }) => [['paths', normalisePath(path).toLowerCase()]])
  }

  /**
   * A rule makes a request stricter if it may match, but milder only if it surely does. For example, a `read` rule
   * leaves a POST a write if its condition fails with an error, or if it fits only one interpretation of the path.
   */
  classify(method: string, address: HttpAddress, args: Args | undefined): Class | Refusal | 'needs_body' {
    const { raw, query, interpretations } = address.path
    let kind = defaultClass(method)
    if (this.rules.length === 0) return kind
    let minimum: Class = 'read'
    const folded = { raw, query, interpretations: interpretations.map(foldPath) }
    // The rules come from the mildest to the strictest, so the last sure match is the strictest one.
    for (const rule of this.index.for({ kind: 'paths', path: folded })) {
      const hasMethod = (rule.method ?? method) === method || (rule.method === 'GET' && method === 'HEAD')
      if (!hasMethod || !interpretations.some(rule.mayMatch)) continue
      const { when } = rule
      if (when?.variables.has('args') && args === undefined) return 'needs_body'
      const verdicts = interpretations.map((path) => {
        const facts = when && factsOf({ address, method, args }, when.variables, path)
        if (facts === undefined) return true
        return facts instanceof Refusal ? facts : when?.test(facts)
      })
      const refusal = verdicts.find((verdict) => verdict instanceof Refusal)
      if (refusal !== undefined) return refusal
      if (verdicts.some((verdict) => verdict !== false)) minimum = stricter(minimum, rule.class)
      if (verdicts.every((verdict) => verdict === true) && interpretations.every(rule.surelyMatches)) kind = rule.class
    }
    return stricter(kind, minimum)
  }
}
