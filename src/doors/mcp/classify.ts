import type { ToolRules } from '../../config/sections/tools.js'
import type { Json } from '../../grants/json.js'
import { CLASSES, type Class, stricter } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { globTest, type Test } from '../../grants/scope/pattern.js'
import { compileRule, type Rule } from '../../grants/scope/rule.js'

interface ClassRule {
  class: Class
  matches: Test
  /** A server may not tell `Delete` from `delete`, so a change of case must not escape a strict rule. */
  matchesIgnoringCase: Test
  when: Rule | undefined
}

/**
 * Classifies a server's tools by the operator's rules. The strictest match wins, and an unlisted tool is irreversible.
 */
export class ToolClasses {
  /** Rules without a wildcard, by their name in lower case, so that a call is not tested against every rule. */
  private readonly byName = new Map<string, ClassRule[]>()
  private readonly wildcardRules: ClassRule[] = []

  constructor(
    private readonly server: string,
    rules: ToolRules,
  ) {
    for (const kind of CLASSES) {
      for (const { tool, when } of rules[kind]) {
        const folded = tool.toLowerCase()
        const rule = {
          class: kind,
          matches: globTest(tool),
          matchesIgnoringCase: globTest(folded),
          when: when === undefined ? undefined : compileRule(when),
        }
        if (tool.includes('*')) this.wildcardRules.push(rule)
        else this.byName.set(folded, [...(this.byName.get(folded) ?? []), rule])
      }
    }
  }

  /** The class of one call. */
  of(tool: string, args: Json): Class | Refusal {
    let matched: Class | undefined
    // This is the strictest class among the rules that might apply.
    let doubtful: Class = 'read'
    const folded = tool.toLowerCase()
    for (const { class: kind, matches, matchesIgnoringCase, when } of this.candidateRules(folded)) {
      if (!matchesIgnoringCase(folded)) continue
      const verdict = when === undefined || when.test({ args, method: 'tools/call', tool: `${this.server}.${tool}` })
      if (verdict instanceof Refusal) return verdict
      // A rule that fails with an error, or that matches only if case is ignored, can make the class stricter but never
      // milder.
      if (verdict === true && matches(tool)) matched = kind
      else if (verdict !== false) doubtful = kind
    }
    return stricter(matched ?? 'irreversible', doubtful)
  }

  /** The classes that some call of the tool could have. */
  possible(tool: string): Class[] {
    const rules = this.candidateRules(tool.toLowerCase()).filter(({ matches }) => matches(tool))
    const lastUnconditional = rules.findLastIndex(({ when }) => when === undefined)
    const classes = rules.slice(Math.max(lastUnconditional, 0)).map((rule) => rule.class)
    return [...new Set<Class>(lastUnconditional === -1 ? [...classes, 'irreversible'] : classes)]
  }

  /** The rules that could apply to a tool, with the mildest first. */
  private candidateRules(folded: string): ClassRule[] {
    const own = this.byName.get(folded)
    if (own === undefined || this.wildcardRules.length === 0) return own ?? this.wildcardRules
    return [...own, ...this.wildcardRules].sort((a, b) => CLASSES.indexOf(a.class) - CLASSES.indexOf(b.class))
  }
}
