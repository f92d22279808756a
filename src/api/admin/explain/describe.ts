// Turns a target into an operation, by asking the door that the request would come through.

import { isIP } from 'node:net'
import type { Config } from '../../../config/config.js'
import type { RequestRules } from '../../../config/sections/classes.js'
import type { ToolRules } from '../../../config/sections/tools.js'
import { ApiRegistry, destinationAt } from '../../../doors/apis/registry.js'
import { destination } from '../../../doors/egress/door.js'
import { tunnelOperation } from '../../../doors/egress/tunnel.js'
import { ToolClasses } from '../../../doors/mcp/classify.js'
import { scopeName, splitName } from '../../../doors/mcp/protocol/names.js'
import { isOpen } from '../../../doors/site/handler.js'
import { compileSite } from '../../../doors/site/site.js'
import type { Lineage } from '../../../gate/lineage.js'
import type { Json } from '../../../grants/json.js'
import type { Class, Operation } from '../../../grants/operation.js'
import { Refusal } from '../../../grants/refusal.js'
import { readPath } from '../../../grants/scope/path.js'
import { Hosts } from '../../../hosts/host-config.js'
import { isPublicAddress, withoutBrackets } from '../../../http/client/address.js'
import { Redactor } from '../../../redaction/redactor.js'
import { Classifier } from '../../../relay/classify.js'
import { type Destination, describeBodiless } from '../../../relay/describe.js'
import { HostSecrets } from '../../../relay/redact/host-secrets.js'
import { namesOrNone } from '../../../syntax/messages.js'
import { describeModelName, describeModelUrl } from './model-call.js'
import type { DescribedTarget, ExplainReason, ExplainTarget } from './target.js'

export class UnknownTarget extends Error {}

type RulesByClass<Rule> = Record<Class, Rule[]>

const NO_RULES = { read: [], write: [], irreversible: [] }

/** Throws `UnknownTarget` if the target names nothing in the config. */
export async function describeTarget(
  config: Config,
  grant: Lineage,
  request: ExplainTarget,
): Promise<DescribedTarget | Refusal> {
  const { target } = request
  if (/^https?:\/\//i.test(target) && URL.canParse(target)) return describeProxyRequest(config, grant, request)
  if (target.startsWith('/')) {
    const site = request.site ?? grant.site
    const belowDoor = site === undefined ? pathBelowDoor(config, target) : undefined
    if (belowDoor === undefined) return describeSiteRequest(config, request, site)
    return describeTarget(config, grant, { ...request, target: belowDoor })
  }
  const modelCall = describeModelName(config, grant, request)
  if (modelCall !== undefined) return modelCall
  const [, name = '', rest = ''] = /^([\w-]*)(.*)$/s.exec(target) ?? []
  const api = rest.startsWith('.') ? undefined : apiRegistryOf(config).named(name)
  if (api !== undefined)
    return describeHttpRequest(request, destinationAt(api, api.base + (rest || '/')), api.config, ['apis', name])
  const tool =
    config.tools.has(name) && rest.startsWith('.') ? { server: name, name: rest.slice(1) } : splitName(target)
  const rules = config.tools.get(tool?.server ?? '')
  if (tool !== undefined && rules !== undefined) return describeToolCall(tool.server, tool.name, rules, request.args)
  const names = (section: Map<string, unknown>): string => namesOrNone(section.keys())
  throw new UnknownTarget(
    `"${target}" is not a URL, a site's /PATH, PROVIDER/MODEL (providers: ${names(config.models)}), SERVER.TOOL (servers: ${names(config.tools)}) or API/PATH (APIs: ${names(config.apis)}).`,
  )
}

/** Reads a path on the gateway port as `PROVIDER/ROUTE` or `API/PATH`. With an unknown name, it may be a site's path. */
function pathBelowDoor({ models, apis, sites }: Config, path: string): string | undefined {
  const [, door, below, name = ''] = /^\/(models|api)\/(([\w-]+)\/.*)$/s.exec(path) ?? []
  return sites.size === 0 || (door === 'models' ? models : apis).has(name) ? below : undefined
}

function describeToolCall(server: string, tool: string, rules: ToolRules, args: Json): DescribedTarget | Refusal {
  const target = scopeName(server, 'tools', tool)
  const classOf = (some: ToolRules): Class | Refusal => new ToolClasses(server, some).of(tool, args)
  const isRead = /^(prompt|resource):/.test(tool)
  const kind = isRead ? 'read' : classOf(rules)
  if (kind instanceof Refusal) return kind
  const address = { kind: 'tools', name: target } as const
  const otherwise = isRead ? 'prompts and resources are reads' : 'no rule classes this tool'
  const classReason = whyClass(kind, isRead ? NO_RULES : rules, ['tools', server], classOf, otherwise)
  return { operation: { door: 'tools', class: kind, method: 'tools/call', address, target, args }, classReason }
}

async function describeProxyRequest(
  config: Config,
  grant: Lineage,
  request: ExplainTarget,
): Promise<DescribedTarget | Refusal> {
  const url = new URL(request.target)
  const sent = url.pathname + url.search
  const api = apiRegistryOf(config).at(url, sent, grant)
  const modelCall = describeModelUrl(config, grant, request, api !== undefined)
  if (modelCall !== undefined) return modelCall
  const host = new Hosts(config.egress).of(url)
  const at = ['egress', 'hosts', host.stateName]
  if (host.tunnel && url.protocol === 'https:') {
    const classReason = { says: 'a tunnel is a write to the whole host', at: [...at, 'tunnel'] }
    return { operation: { ...tunnelOperation({ grant }, host), args: request.args }, classReason }
  }
  if (api !== undefined) return describeHttpRequest(request, destinationAt(api, sent), api.config, ['apis', api.name])
  const path = readPath(sent)
  const to = path instanceof Refusal ? path : destination(host, path)
  const described = describeHttpRequest(request, to, config.egress.hosts.get(host.stateName) ?? NO_RULES, at)
  if (described instanceof Refusal || host.addressPolicy === 'private' || !isPlainlyPrivate(host.origin.host))
    return described
  const refusal = new Refusal('address_forbidden', `${host.origin.host} is not a public address.`)
  return { ...described, obstacle: { refusal, reason: { says: 'the host is not named with `private: true`', at } } }
}

function describeSiteRequest(
  config: Config,
  request: ExplainTarget,
  named: string | undefined,
): DescribedTarget | Refusal {
  const names = [...config.sites.keys()]
  const name = named ?? (names.length === 1 ? names[0] : undefined) ?? ''
  const written = config.sites.get(name)
  if (written === undefined)
    throw new UnknownTarget(`A path is at a site: name one with --site. The config has: ${namesOrNone(names)}.`)
  const site = compileSite(name, { ...written, anonymous: [], offers: [] }, 'http://localhost', new Map(), new Map())
  const path = readPath(request.target)
  if (path instanceof Refusal) return path
  const to = { door: 'site', address: { kind: 'paths', path }, target: request.target } as const
  const described = describeHttpRequest(request, to, written, ['sites', name])
  if (described instanceof Refusal) return described
  const route = site.open.findIndex((one) => isOpen({ ...site, open: [one] }, described.operation))
  if (route >= 0)
    return { ...described, open: { says: 'the route is open to all', at: ['sites', name, 'open', route] } }
  const observed = { says: 'the site only observes, and refuses nothing', at: ['sites', name, 'mode'] }
  return written.mode === 'observe' ? { ...described, open: observed } : described
}

function describeHttpRequest(
  request: ExplainTarget,
  to: Destination | Refusal,
  rules: RequestRules,
  at: string[],
): DescribedTarget | Refusal {
  if (to instanceof Refusal) return to
  const under = (some: RequestRules): Operation | Refusal =>
    describeBodiless(request.method, [], to, new Classifier(some), request.args)
  const operation = under(rules)
  if (operation instanceof Refusal) return operation
  const classOf = (some: RequestRules): Class | Refusal => {
    const other = under(some)
    return other instanceof Refusal ? other : other.class
  }
  return { operation, classReason: whyClass(operation.class, rules, at, classOf, 'that is the default for its method') }
}

/** Finds the rule that decides by asking the door's classifier again with fewer rules. */
function whyClass<Rule>(
  kind: Class,
  rules: RulesByClass<Rule>,
  at: string[],
  classOf: (rules: RulesByClass<Rule>) => Class | Refusal,
  otherwise: string,
): ExplainReason {
  const suffices = (kept: Rule[]): boolean => classOf({ ...rules, [kind]: kept }) === kind
  const index = suffices([]) ? -1 : rules[kind].findIndex((rule) => suffices([rule]))
  return index < 0
    ? { says: `it is ${kind}: ${otherwise}` }
    : { says: `it is ${kind} by a rule`, at: [...at, kind, index] }
}

function apiRegistryOf(config: Config): ApiRegistry {
  return new ApiRegistry(config, new HostSecrets(new Redactor()))
}

/** Whether a host is private, as far as can be told without a DNS lookup. */
export function isPlainlyPrivate(host: string): boolean {
  const name = withoutBrackets(host)
  return isIP(name) === 0 ? /(^|\.)localhost$/.test(name) : !isPublicAddress(name)
}
