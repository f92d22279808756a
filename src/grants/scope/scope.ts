import { type Address, factsOf, interpretationsOf, type Operation } from '../operation.js'
import { Refusal } from '../refusal.js'
import { foldPath, globTest, type Origin, prefixTest, readUrlPattern, type Test, widePrefixTest } from './pattern.js'
import { compileRule, type Rule } from './rule.js'
import { type Pattern, ScopeIndex } from './scope-index.js'

export const SCOPE_KINDS = ['tools', 'apis', 'urls', 'paths'] as const

const NOT_A_TOOL = /^(resource|prompt):/

/** What an allowance may touch, as written. */
export interface Scope {
  tools?: string[]
  apis?: string[]
  urls?: string[]
  paths?: string[]
  methods?: string[]
  except?: string[]
  when?: string
}

/** `partly`: some readings of the request are inside and some are not. `unread`: a rule needs the arguments first. */
export type Coverage = 'inside' | 'outside' | 'partly' | 'unread' | Refusal

/** Tests an address together with one reading of its path. */
type AddressTest = (address: Address, path: string) => boolean

interface Compiled {
  pattern: Pattern
  test: AddressTest
}

export class CompiledScope {
  private readonly includes: ScopeIndex<Compiled>
  private readonly exceptions: Exceptions | undefined
  private readonly when: Rule | undefined

  constructor(private readonly scope: Scope) {
    const includes = patternsOf(scope).map((pattern) => compiled(pattern, false))
    this.includes = new ScopeIndex(includes, ({ pattern }) => [pattern])
    this.exceptions = scope.except && new Exceptions(scope.except)
    this.when = scope.when === undefined ? undefined : compileRule(scope.when)
  }

  /** Whether the scope has a rule, and so may turn down an address that it names. */
  get conditional(): boolean {
    return this.when !== undefined
  }

  covers(operation: Omit<Operation, 'door' | 'class' | 'target'>): Coverage {
    const { address } = operation
    if (address.kind === 'urls' && address.whole) return this.coversWhole(address)
    const named = this.names(address)
    if (named === 'outside') return named
    const allowed = this.allowsMethods(operation)
    if (allowed === 'outside') return allowed
    if (named === 'partly' || allowed === 'partly') return 'partly'
    if (this.when === undefined) return 'inside'

    const { variables } = this.when
    if (variables.has('args') && operation.args === undefined) return 'unread'
    const readings = interpretationsOf(operation, variables)
    let inside = 0
    for (const { method, path } of readings) {
      const facts = factsOf({ address, method, args: operation.args }, variables, path)
      const verdict = facts instanceof Refusal ? facts : this.when.test(facts)
      if (verdict instanceof Refusal) return verdict
      if (verdict === true) inside++
    }
    return share(inside, readings.length)
  }

  /** Coverage by address alone, whatever the method and the rule would say. */
  names(address: Address): Coverage {
    if (address.kind === 'tools') return this.holds(address, '') ? 'inside' : 'outside'
    let inside = 0
    for (const path of address.path.interpretations) if (this.holds(address, path)) inside++
    return share(inside, address.path.interpretations.length)
  }

  /** Whether any URL of this origin could be inside. */
  reaches(origin: Origin): boolean {
    return (this.scope.urls ?? []).some((url) => readUrlPattern(url)?.covers(origin))
  }

  /** No rule can be applied to what is not seen, so only a scope with none that bears on the origin covers it. */
  private coversWhole(address: Address & { kind: 'urls' }): Coverage {
    const { methods, except = [] } = this.scope
    const { origin } = address
    if (!this.reaches(origin) && !this.reaches(otherScheme(origin))) return 'outside'
    const mayApply = (exception: string): boolean => {
      const url = readUrlPattern(exception)
      return url === undefined ? exception.startsWith('/') : url.covers(origin) || url.covers(otherScheme(origin))
    }
    const isNarrowed = this.conditional || methods?.includes('CONNECT') === false || except.some(mayApply)
    return !isNarrowed && this.holds(address, '/') ? 'inside' : 'partly'
  }

  private holds(address: Address, path: string): boolean {
    const included = this.includes.for(address).some(({ test }) => test(address, path))
    return included && !this.exceptions?.cover(address, path)
  }

  private allowsMethods({ address, method, overrides }: Pick<Operation, 'address' | 'method' | 'overrides'>): Coverage {
    const { methods } = this.scope
    if (methods === undefined || address.kind === 'tools') return 'inside'
    const asked = [method, ...(overrides ?? [])]
    return share(asked.filter((name) => methods.includes(name)).length, asked.length)
  }
}

/** A scope's `except`. It ignores case, so patterns are filed, and addresses looked up, in lower case. */
class Exceptions {
  private readonly ofOneKind: ScopeIndex<Compiled>
  /** These cut into every kind that has paths. */
  private readonly barePaths: ScopeIndex<Compiled>

  constructor(except: string[]) {
    const all = except.flatMap((text) => kindsOf(text).map((kind) => compiled([kind, text], true)))
    // The shortlist does not go by words beyond ASCII, so those are left as they are.
    const lowered = ({ pattern: [kind, text] }: Compiled): Pattern[] => [
      [kind, text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase())],
    ]
    const isBare = ({ pattern: [kind] }: Compiled): boolean => kind === 'paths'
    const others = all.filter((one) => !isBare(one))
    this.ofOneKind = new ScopeIndex(others, lowered)
    this.barePaths = new ScopeIndex(all.filter(isBare), lowered)
  }

  /** `reading` is one reading of the address's path. */
  cover(address: Address, reading: string): boolean {
    const anyOf = (list: ScopeIndex<Compiled>, lowered: Address): boolean =>
      list.for(lowered).some(({ test }) => test(address, reading))
    if (address.kind === 'tools') return anyOf(this.ofOneKind, { kind: 'tools', name: address.name.toLowerCase() })
    const path = { raw: reading, query: '', interpretations: [foldPath(reading)] }
    if (anyOf(this.barePaths, { kind: 'paths', path })) return true
    if (address.kind === 'apis') return anyOf(this.ofOneKind, { kind: 'apis', api: address.api.toLowerCase(), path })
    return address.kind === 'urls' && anyOf(this.ofOneKind, { kind: 'urls', origin: address.origin, path })
  }
}

function compiled(pattern: Pattern, forbids: boolean): Compiled {
  return { pattern, test: addressTest(...pattern, forbids) }
}

export function patternsOf(scope: Scope): Pattern[] {
  return SCOPE_KINDS.flatMap((kind) => (scope[kind] ?? []).map((text): Pattern => [kind, text]))
}

/** Says which exception could never apply, if one could not: its author believes that something is shut off. */
export function unusedException(scope: Scope): string | undefined {
  const applies = (kind: Address['kind']): boolean =>
    scope[kind] !== undefined || (kind === 'paths' && (scope.apis ?? scope.urls) !== undefined)
  const idle = scope.except?.find((exception) => !kindsOf(exception).some(applies))
  return idle && `the exception "${idle}" cuts into nothing; write it like the scope, or as a path that starts with "/"`
}

function share(inside: number, all: number): Coverage {
  if (inside === all) return 'inside'
  return inside === 0 ? 'outside' : 'partly'
}

/** An exception is written like the scope that it cuts into; a bare path cuts into every kind that has paths. */
function kindsOf(exception: string): Address['kind'][] {
  if (exception.startsWith('/')) return ['paths']
  return readUrlPattern(exception) === undefined ? ['tools', 'apis'] : ['urls']
}

function addressTest(kind: Address['kind'], pattern: string, forbids: boolean): AddressTest {
  const prefix = forbids ? widePrefixTest : prefixTest
  const glob = (text: string): Test => {
    const test = globTest(forbids ? text.toLowerCase() : text)
    return forbids ? (name) => test(name.toLowerCase()) : test
  }
  if (kind === 'tools') {
    const name = forbids ? glob(pattern) : toolsTest(pattern)
    return (address) => address.kind === 'tools' && name(address.name)
  }
  if (kind === 'paths') {
    const below = prefix(pattern)
    return (address, path) => (forbids ? address.kind !== 'tools' : address.kind === 'paths') && below(path)
  }
  if (kind === 'apis') {
    const [api = '', ...segments] = pattern.split('/')
    const name = glob(api)
    const below = prefix(`/${segments.join('/')}`)
    return (address, path) => address.kind === 'apis' && name(address.api) && below(path)
  }
  const url = readUrlPattern(pattern)
  if (url === undefined) throw new Error(`not a URL pattern: ${pattern}`)
  const below = prefix(url.path)
  // An exception holds for its host by either scheme, or the other one would be a way round it.
  const covers = (origin: Origin): boolean => url.covers(origin) || (forbids && url.covers(otherScheme(origin)))
  return (address, path) => address.kind === 'urls' && covers(address.origin) && below(path)
}

/**
 * `SERVER.resource:URI` and `SERVER.prompt:NAME` are covered by a pattern that says so, or that takes in their whole
 * server. The caller spells a URI, so under `fs.*_file` it could otherwise read `file:///anything#_file`.
 */
function toolsTest(pattern: string): Test {
  const tool = globTest(pattern)
  const [server = '', ...parts] = pattern.split('.')
  const rest = parts.length === 0 && pattern.endsWith('*') ? '*' : parts.join('.')
  const ofServer = globTest(server)
  const item = rest === '*' || NOT_A_TOOL.test(rest) ? globTest(rest) : undefined
  return (name) => {
    const dot = name.indexOf('.')
    const own = name.slice(dot + 1)
    return NOT_A_TOOL.test(own) ? item?.(own) === true && ofServer(name.slice(0, dot)) : tool(name)
  }
}

function otherScheme({ scheme, host, port }: Origin): Origin {
  if (scheme === 'http') return { scheme: 'https', host, port: port === 80 ? 443 : port }
  return { scheme: 'http', host, port: port === 443 ? 80 : port }
}
