import { type Address, factsOf, interpretationsOf, type Operation } from '../operation.js'
import { Refusal } from '../refusal.js'
import { foldPath, globTest, type Origin, prefixTest, readUrlPattern, type Test, widePrefixTest } from './pattern.js'
import { compileRule, type Rule } from './rule.js'
import { type Pattern, ScopeIndex } from './scope-index.js'

export const SCOPE_KINDS = ['models', 'tools', 'apis', 'urls', 'paths'] as const

const RESOURCE_OR_PROMPT = /^(resource|prompt):/

/** What an allowance may touch, as it is written in the config. */
export interface Scope {
  models?: string[]
  tools?: string[]
  apis?: string[]
  urls?: string[]
  paths?: string[]
  methods?: string[]
  except?: string[]
  when?: string
}

/**
 * Whether a scope covers a request. `partly` means that some interpretations of the request are inside and some are
 * not. `needs_body` means that the scope's rule reads the arguments, which have not been read yet.
 */
export type Coverage = 'inside' | 'outside' | 'partly' | 'needs_body' | Refusal

/** Tests an address under one interpretation of its path. */
type AddressTest = (address: Address, path: string) => boolean

interface CompiledPattern {
  pattern: Pattern
  test: AddressTest
}

/** A scope with its patterns and its `when` rule compiled. */
export class CompiledScope {
  private readonly includes: ScopeIndex<CompiledPattern>
  private readonly exceptions: Exceptions | undefined
  private readonly when: Rule | undefined

  constructor(private readonly scope: Scope) {
    const includes = patternsOf(scope).map((pattern) => compilePattern(pattern, false))
    this.includes = new ScopeIndex(includes, ({ pattern }) => [pattern])
    this.exceptions = scope.except && new Exceptions(scope.except)
    this.when = scope.when === undefined ? undefined : compileRule(scope.when)
  }

  /** Whether the scope has a `when` rule, and so may reject an operation whose address it covers. */
  get conditional(): boolean {
    return this.when !== undefined
  }

  covers(operation: Omit<Operation, 'door' | 'class' | 'target'>): Coverage {
    const { address } = operation
    if (address.kind === 'urls' && address.whole) return this.coversTunnel(address)
    const byAddress = this.coversAddress(address)
    // Methods and rules are written for calls, and would refuse every request for a provider's list of models.
    if (byAddress === 'outside' || isWholeProvider(address)) return byAddress
    const byMethod = this.coversMethods(operation)
    if (byMethod === 'outside') return byMethod
    if (byAddress === 'partly' || byMethod === 'partly') return 'partly'
    if (this.when === undefined) return 'inside'

    const { variables } = this.when
    if (variables.has('args') && operation.args === undefined) return 'needs_body'
    const interpretations = interpretationsOf(operation, variables)
    let inside = 0
    for (const { method, path } of interpretations) {
      const facts = factsOf({ address, method, args: operation.args }, variables, path)
      const result = facts instanceof Refusal ? facts : this.when.test(facts)
      if (result instanceof Refusal) return result
      if (result === true) inside++
    }
    return coverageOf(inside, interpretations.length)
  }

  /** Whether the scope covers an address, ignoring its `methods` and its `when` rule. */
  coversAddress(address: Address): Coverage {
    if (address.kind === 'tools') return this.coversPath(address, '') ? 'inside' : 'outside'
    if (address.kind === 'models') {
      const names = [address.name, ...(address.others ?? [])]
      return coverageOf(names.filter((name) => this.coversPath({ kind: 'models', name }, '')).length, names.length)
    }
    let inside = 0
    for (const path of address.path.interpretations) if (this.coversPath(address, path)) inside++
    return coverageOf(inside, address.path.interpretations.length)
  }

  /** Whether any URL of this origin could be inside the scope. */
  reaches(origin: Origin): boolean {
    return (this.scope.urls ?? []).some((url) => readUrlPattern(url)?.covers(origin))
  }

  /**
   * The requests within a tunnel cannot be seen, so a scope covers a tunnel only if it allows the whole origin, with no
   * rule, list of methods or exception that could apply.
   */
  private coversTunnel(address: Address & { kind: 'urls' }): Coverage {
    const { methods, except = [] } = this.scope
    const { origin } = address
    if (!this.reaches(origin) && !this.reaches(otherScheme(origin))) return 'outside'
    const mayApply = (exception: string): boolean => {
      const url = readUrlPattern(exception)
      return url === undefined ? exception.startsWith('/') : url.covers(origin) || url.covers(otherScheme(origin))
    }
    const isNarrowed = this.conditional || methods?.includes('CONNECT') === false || except.some(mayApply)
    return !isNarrowed && this.coversPath(address, '/') ? 'inside' : 'partly'
  }

  private coversPath(address: Address, path: string): boolean {
    const included = this.includes.for(address).some(({ test }) => test(address, path))
    return included && !this.exceptions?.cover(address, path)
  }

  private coversMethods({ address, method, overrides }: Pick<Operation, 'address' | 'method' | 'overrides'>): Coverage {
    const { methods } = this.scope
    if (methods === undefined || address.kind === 'tools') return 'inside'
    const asked = [method, ...(overrides ?? [])]
    return coverageOf(asked.filter((name) => methods.includes(name)).length, asked.length)
  }
}

/** A scope's `except` list. Exceptions ignore case, so patterns are indexed, and addresses looked up, in lower case. */
class Exceptions {
  /** The exceptions that name a tool, an API or a URL. */
  private readonly qualified: ScopeIndex<CompiledPattern>
  /** The exceptions that are only a path. They apply to APIs, URLs and paths alike. */
  private readonly barePaths: ScopeIndex<CompiledPattern>

  constructor(except: string[]) {
    const all = except.flatMap((text) => kindsOf(text).map((kind) => compilePattern([kind, text], true)))
    // The index does not use words beyond ASCII, so only ASCII letters need to be put in lower case.
    const lowered = ({ pattern: [kind, text] }: CompiledPattern): Pattern[] => [
      [kind, text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase())],
    ]
    const isBare = ({ pattern: [kind] }: CompiledPattern): boolean => kind === 'paths'
    const others = all.filter((one) => !isBare(one))
    this.qualified = new ScopeIndex(others, lowered)
    this.barePaths = new ScopeIndex(all.filter(isBare), lowered)
  }

  /** Whether any exception applies to the address under one interpretation of its path. */
  cover(address: Address, interpretation: string): boolean {
    const anyOf = (list: ScopeIndex<CompiledPattern>, lowered: Address): boolean =>
      list.for(lowered).some(({ test }) => test(address, interpretation))
    if (isWholeProvider(address)) return false
    if (address.kind === 'models' || address.kind === 'tools') {
      return anyOf(this.qualified, { kind: address.kind, name: address.name.toLowerCase() })
    }
    const path = { raw: interpretation, query: '', interpretations: [foldPath(interpretation)] }
    if (anyOf(this.barePaths, { kind: 'paths', path })) return true
    if (address.kind === 'apis') return anyOf(this.qualified, { kind: 'apis', api: address.api.toLowerCase(), path })
    return address.kind === 'urls' && anyOf(this.qualified, { kind: 'urls', origin: address.origin, path })
  }
}

function compilePattern(pattern: Pattern, isException: boolean): CompiledPattern {
  return { pattern, test: addressTest(...pattern, isException) }
}

export function patternsOf(scope: Scope): Pattern[] {
  return SCOPE_KINDS.flatMap((kind) => (scope[kind] ?? []).map((text): Pattern => [kind, text]))
}

/** An error message if the scope has an exception that could never apply, and so would forbid nothing. */
export function unusedException(scope: Scope): string | undefined {
  const applies = (kind: Address['kind']): boolean =>
    scope[kind] !== undefined || (kind === 'paths' && (scope.apis ?? scope.urls) !== undefined)
  const unused = scope.except?.find((exception) => !kindsOf(exception).some(applies))
  return (
    unused && `the exception "${unused}" cuts into nothing; write it like the scope, or as a path that starts with "/"`
  )
}

function isWholeProvider(address: Address): boolean {
  return address.kind === 'models' && address.name.endsWith('/')
}

function coverageOf(inside: number, all: number): Coverage {
  if (inside === all) return 'inside'
  return inside === 0 ? 'outside' : 'partly'
}

/** The kinds of address that an exception could be written for, judging by its form. */
function kindsOf(exception: string): Address['kind'][] {
  if (exception.startsWith('/')) return ['paths']
  return readUrlPattern(exception) === undefined ? ['models', 'tools', 'apis'] : ['urls']
}

/** Compiles one pattern. An exception matches more widely than an inclusion, so that no spelling gets round it. */
function addressTest(kind: Address['kind'], pattern: string, isException: boolean): AddressTest {
  const prefix = isException ? widePrefixTest : prefixTest
  const glob = (text: string): Test => {
    const test = globTest(isException ? text.toLowerCase() : text)
    return isException ? (name) => test(name.toLowerCase()) : test
  }
  if (kind === 'models') {
    const model = glob(pattern)
    const provider = glob(`${pattern.split('/')[0]}/`)
    return (address) => address.kind === 'models' && (isWholeProvider(address) ? provider : model)(address.name)
  }
  if (kind === 'tools') {
    const name = isException ? glob(pattern) : toolsTest(pattern)
    return (address) => address.kind === 'tools' && name(address.name)
  }
  if (kind === 'paths') {
    const matchesPath = prefix(pattern)
    return (address, path) => (isException ? 'path' in address : address.kind === 'paths') && matchesPath(path)
  }
  if (kind === 'apis') {
    const [api = '', ...segments] = pattern.split('/')
    const name = glob(api)
    const matchesPath = prefix(`/${segments.join('/')}`)
    return (address, path) => address.kind === 'apis' && name(address.api) && matchesPath(path)
  }
  const url = readUrlPattern(pattern)
  if (url === undefined) throw new Error(`not a URL pattern: ${pattern}`)
  const matchesPath = prefix(url.path)
  // An exception applies to its host under both schemes, or the other scheme would be a way round it.
  const covers = (origin: Origin): boolean => url.covers(origin) || (isException && url.covers(otherScheme(origin)))
  return (address, path) => address.kind === 'urls' && covers(address.origin) && matchesPath(path)
}

/**
 * Compiles a `tools` pattern. `SERVER.resource:URI` and `SERVER.prompt:NAME` are covered only by a pattern that says
 * `resource:` or `prompt:`, or that covers their whole server. The caller chooses the URI, so under `fs.*_file` it
 * could otherwise read `file:///anything#_file`.
 */
function toolsTest(pattern: string): Test {
  const tool = globTest(pattern)
  const [server = '', ...parts] = pattern.split('.')
  const rest = parts.length === 0 && pattern.endsWith('*') ? '*' : parts.join('.')
  const matchesServer = globTest(server)
  const item = rest === '*' || RESOURCE_OR_PROMPT.test(rest) ? globTest(rest) : undefined
  return (name) => {
    const dot = name.indexOf('.')
    const own = name.slice(dot + 1)
    return RESOURCE_OR_PROMPT.test(own) ? item?.(own) === true && matchesServer(name.slice(0, dot)) : tool(name)
  }
}

function otherScheme({ scheme, host, port }: Origin): Origin {
  if (scheme === 'http') return { scheme: 'https', host, port: port === 80 ? 443 : port }
  return { scheme: 'http', host, port: port === 443 ? 80 : port }
}
