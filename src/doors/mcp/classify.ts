import type { ToolRules } from '../../config/sections/tools.js'
import type { Json } from '../../grants/json.js'
import { CLASSES, type Class, stricter } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { globTest, type Test } from '../../grants/scope/pattern.js'
import { compileRule, type Rule } from '../../grants/scope/rule.js'

interface ClassRule {
  class: Class
  names: Test
  /** A server may not tell `Delete` from `delete`, so a change of case must not escape a strict rule. */
  resembles: Test
  when: Rule | undefined
}

/** The operator's word on what a server's tools do. The strictest match wins, and an unlisted tool is irreversible. */
export class ToolClasses {
  /** Rules without a wildcard, by their name in lower case, so that a call does not meet those of every other tool. */
  private readonly byName = new Map<string, ClassRule[]>()
  private readonly wild: ClassRule[] = []

  constructor(
    private readonly server: string,
    rules: ToolRules,
  ) {
    for (const kind of CLASSES) {
      for (const { tool, when } of rules[kind]) {
        const folded = tool.toLowerCase()
        const rule = {
          class: kind,
          names: globTest(tool),
          resembles: globTest(folded),
          when: when === undefined ? undefined : compileRule(when),
        }
        if (tool.includes('*')) this.wild.push(rule)
        else this.byName.set(folded, [...(this.byName.get(folded) ?? []), rule])
      }
    }
  }

  of(tool: string, args: Json): Class | Refusal {
    let matched: Class | undefined
    let doubtful: Class = 'read'
    const folded = tool.toLowerCase()
    for (const { class: kind, names, resembles, when } of this.near(folded)) {
      if (!resembles(folded)) continue
      const verdict = when === undefined || when.test({ args, method: 'tools/call', tool: `${this.server}.${tool}` })
      if (verdict instanceof Refusal) return verdict
      // A rule that errors, or that nearly names the tool, can make the class stricter but never milder.
      if (verdict === true && names(tool)) matched = kind
      else if (verdict !== false) doubtful = kind
    }
    return stricter(matched ?? 'irreversible', doubtful)
  }

  /** The classes that some call of the tool could have. */
  possible(tool: string): Class[] {
    const rules = this.near(tool.toLowerCase()).filter(({ names }) => names(tool))
    const certain = rules.findLastIndex(({ when }) => when === undefined)
    const classes = rules.slice(Math.max(certain, 0)).map((rule) => rule.class)
    return [...new Set<Class>(certain === -1 ? [...classes, 'irreversible'] : classes)]
  }

  /** The rules that could bear on a tool, the mildest first. */
  private near(folded: string): ClassRule[] {
    const own = this.byName.get(folded)
    if (own === undefined || this.wild.length === 0) return own ?? this.wild
    return [...own, ...this.wild].sort((a, b) => CLASSES.indexOf(a.class) - CLASSES.indexOf(b.class))
  }
}
