import type { ToolRules } from '../../config/tools.js'
import type { Json } from '../../grants/json.js'
import { CLASSES, type Class, stricter } from '../../grants/operation.js'
import { globTest, type Test } from '../../grants/pattern.js'
import { Refusal } from '../../grants/refusal.js'
import { compileRule, type Rule } from '../../grants/rule.js'

interface ClassRule {
  class: Class
  names: Test
  /** A server may not tell `Delete` from `delete`, so a change of case must not escape a strict rule. */
  resembles: Test
  when: Rule | undefined
}

/** The operator's word on what a server's tools do. The strictest match wins, and an unlisted tool is irreversible. */
export class ToolClasses {
  private readonly rules: ClassRule[]

  constructor(
    private readonly server: string,
    rules: ToolRules,
  ) {
    this.rules = CLASSES.flatMap((kind) =>
      rules[kind].map(({ tool, when }) => ({
        class: kind,
        names: globTest(tool),
        resembles: globTest(tool.toLowerCase()),
        when: when === undefined ? undefined : compileRule(when),
      })),
    )
  }

  of(tool: string, args: Json): Class | Refusal {
    let matched: Class | undefined
    let doubtful: Class = 'read'
    const folded = tool.toLowerCase()
    for (const { class: kind, names, resembles, when } of this.rules) {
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
    const rules = this.rules.filter(({ names }) => names(tool))
    const certain = rules.findLastIndex(({ when }) => when === undefined)
    const classes = rules.slice(Math.max(certain, 0)).map((rule) => rule.class)
    return [...new Set<Class>(certain === -1 ? [...classes, 'irreversible'] : classes)]
  }
}
