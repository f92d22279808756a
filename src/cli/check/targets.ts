import { isPlainlyPrivate } from '../../api/admin/explain/describe.js'
import type { Config } from '../../config/config.js'
import type { Issue } from '../../config/issues.js'
import type { RequestRules } from '../../config/sections/classes.js'
import { ToolClasses } from '../../doors/mcp/classify.js'
import { CLASSES, type Class } from '../../grants/operation.js'
import { globTest, prefixTest } from '../../grants/scope/pattern.js'
import type { Allowance } from '../../grants/terms.js'
import { Hosts } from '../../hosts/host-config.js'
import { defaultClass, type HttpAddress } from '../../relay/classify.js'
import { namesOrNone } from '../../syntax/messages.js'
import { ANYTHING, type PatternSample } from './samples.js'

/** The servers, APIs, hosts and sites of a config, against which the patterns of a scope are checked. */
export class ConfigTargets {
  private readonly hosts: Hosts

  constructor(
    private readonly config: Config,
    /** The tools of each server that was asked for its list. */
    private readonly listed: Map<string, string[]>,
  ) {
    this.hosts = new Hosts(config.egress)
  }

  /** Why no call could draw on the allowance by this pattern, if none could. */
  whyUnusable(allowance: Allowance, { pattern, address }: PatternSample): string | undefined {
    const { apis, sites, egress } = this.config
    if (address.kind === 'tools') return this.whyNoTool(pattern, allowance.class)
    if (address.kind === 'models') {
      const { models } = this.config
      const hasProvider = [...models.keys()].some(globTest(pattern.split('/')[0] ?? ''))
      return hasProvider ? undefined : noSuchTarget(pattern, 'provider', models)
    }
    if (address.kind === 'paths') {
      if (sites.size === 0) return `"${pattern}" matches nothing: \`paths\` are at a site, and there is none`
      return whyWrongClass(allowance, address, [...sites.values()])
    }
    if (address.kind === 'apis') {
      const named = [...apis].filter(([name]) => globTest(pattern.split('/')[0] ?? '')(name))
      const ruleSets = named.map(([, api]) => api)
      return named.length === 0 ? noSuchTarget(pattern, 'API', apis) : whyWrongClass(allowance, address, ruleSets)
    }
    const { scheme, host: name, port } = address.origin
    if (name.includes(ANYTHING) || pattern.includes(':*')) return undefined
    const host = this.hosts.of(new URL(`${scheme}://${name}:${port}`))
    if (host.addressPolicy === 'public' && isPlainlyPrivate(name)) {
      return `"${pattern}" matches nothing that can be reached: name ${host.name} under egress.hosts with \`private: true\``
    }
    if (host.tunnel && allowance.class !== 'write') return `${host.name} is a tunnel, which is a write`
    return whyWrongClass(allowance, address, [egress.hosts.get(host.stateName)])
  }

  /** Class rules that name no tool of their server. */
  unusedClassRules(): Issue[] {
    return [...this.listed].flatMap(([server, tools]) =>
      CLASSES.flatMap((kind) =>
        (this.config.tools.get(server)?.[kind] ?? []).flatMap(({ tool }, index) =>
          tools.some(globTest(tool))
            ? []
            : { path: ['tools', server, kind, index], message: `the server has no tool "${tool}"` },
        ),
      ),
    )
  }

  private whyNoTool(pattern: string, kind: Class): string | undefined {
    const [, serverPart = '', toolPart = '*'] = /^([^.]*)(?:\.(.*))?$/s.exec(pattern) ?? []
    const servers = [...this.config.tools].filter(([name]) => globTest(serverPart)(name))
    if (servers.length === 0 || !/[.*]/.test(pattern))
      return `${noSuchTarget(pattern, 'server', this.config.tools)}; a tool is written SERVER.TOOL`
    if (/^(prompt|resource):/.test(toolPart)) return kind === 'read' ? undefined : wrongClass(pattern, ['read'], kind)

    const classes = servers.flatMap(([server, rules]) => {
      // Without the server's list, its rules and the pattern itself stand for the names that it might have.
      const guesses = [toolPart, ...CLASSES.flatMap((each) => rules[each].map(({ tool }) => tool))]
      const filled = guesses.flatMap((guess) =>
        [ANYTHING, toolPart.replaceAll('*', '')].map((part) => guess.replaceAll('*', part)),
      )
      const names = (this.listed.get(server) ?? filled).filter(globTest(toolPart))
      const classifier = new ToolClasses(server, rules)
      return names.flatMap((name) => classifier.possible(name))
    })
    if (classes.length === 0) return `"${pattern}" matches nothing: the server has no such tool`
    return classes.includes(kind) ? undefined : wrongClass(pattern, classes, kind)
  }
}

/**
 * Says so if none of the HTTP calls that an allowance means is of its class. That can be known only where the allowance
 * says which calls it means: by its methods, or by reading a body.
 */
function whyWrongClass(
  allowance: Allowance,
  { path }: HttpAddress,
  ruleSets: (RequestRules | undefined)[],
): string | undefined {
  const { class: kind, scope, cost } = allowance
  const readsBody = /\bargs\b/.test(scope.when ?? '') || Object.values(cost ?? {}).some((price) => 'field' in price)
  const methods = scope.methods ?? (readsBody ? ['POST', 'PUT', 'PATCH', 'DELETE'] : [])
  const rules = ruleSets.flatMap((set) =>
    CLASSES.flatMap((each) => (set?.[each] ?? []).map((rule) => ({ ...rule, class: each }))),
  )
  const classes = methods.flatMap((method) => {
    const named = rules.filter((rule) => (rule.method ?? method) === method)
    const covering = named.filter((rule) => prefixTest(rule.path)(path.raw))
    const narrower = named.filter((rule) => prefixTest(path.raw)(rule.path))
    const always = covering.findLast(({ when }) => when === undefined)?.class ?? defaultClass(method)
    const sometimes = [...covering, ...narrower].filter((rule) => rule.when !== undefined || !covering.includes(rule))
    return [always, ...sometimes.map((rule) => rule.class)]
  })
  if (classes.length === 0 || classes.includes(kind)) return undefined
  const calls = `${scope.methods?.join(', ') ?? 'a call with a body to'} ${path.raw.replaceAll(ANYTHING, '*')}`
  return wrongClass(calls, classes, kind)
}

function noSuchTarget(pattern: string, what: string, section: Map<string, unknown>): string {
  return `"${pattern}" matches nothing: there is no such ${what} (the config has: ${namesOrNone(section.keys())})`
}

function wrongClass(what: string, classes: Class[], kind: Class): string {
  return `"${what}" is ${[...new Set(classes)].join(' or ')}, and this allowance covers only ${kind} calls`
}
