// Compiles rules in CEL (the Common Expression Language), which scopes, classes and attestation policies use.
import {
  type CelInput,
  CelScalar,
  type CelValue,
  celEnv,
  celFunc,
  celMap,
  isCelError,
  parse,
  plan,
} from '@bufbuild/cel'
import { foldCase, JsonNumber } from '../json.js'
import { Refusal } from '../refusal.js'
import { REQUEST_FUNCTIONS, resetInputLimits, SLOW_FUNCTIONS } from './request-functions.js'

/** The values of a rule's variables, by name. Each is parsed JSON, a Map or ordinary data. */
export type Facts = Record<string, unknown>

/** A compiled CEL expression. */
export interface Rule {
  readonly variables: ReadonlySet<string>
  /**
   * Whether the rule has a macro such as `all` or `map`, a regular expression or a parser. Even a short one can run
   * for long.
   */
  readonly loops: boolean
  /**
   * Whether the rule holds. If it fails with an error, the result is undefined and the caller picks the stricter
   * outcome. If it reads a value that an upstream could read differently, the result is a refusal.
   */
  test(facts: Facts): boolean | undefined | Refusal
  /** The value of an expression that need not be a condition, or undefined if it fails with an error. */
  evaluate(facts: Facts): unknown
}

const { BOOL, DOUBLE, DYN, INT, STRING } = CelScalar
/** The deepest nesting in a rule. Evaluation recurses, and must not run out of stack in the middle of a request. */
const MAX_DEPTH = 100
const TOO_DEEP = `it is nested past the limit of ${MAX_DEPTH} levels`
const NUMERAL = /^-?\d+(\.\d+)?$/

/** Forms carry numbers as strings, so a string of digits that is compared with a number is converted to one. */
function parseNumeral(text: string): number | bigint {
  const value = NUMERAL.test(text) ? new JsonNumber(text).exact() : undefined
  if (value === undefined) throw new Error('not a number')
  return value
}

const ORDERINGS: Record<string, (a: number | bigint, b: number | bigint) => boolean> = {
  '_<_': (a, b) => a < b,
  '_<=_': (a, b) => a <= b,
  '_>_': (a, b) => a > b,
  '_>=_': (a, b) => a >= b,
}

/** JSON has one kind of number and CEL has two, which it does not mix in arithmetic without these overloads. */
const ARITHMETIC: Record<string, (a: number, b: number) => number> = {
  '_+_': (a, b) => a + b,
  '_-_': (a, b) => a - b,
  '_*_': (a, b) => a * b,
  '_/_': (a, b) => a / b,
}

const standardEquals = celEnv().funcs.find('_==_')

function equal(a: CelValue, b: CelValue): boolean {
  const isNumber = (value: CelValue): boolean => typeof value === 'number' || typeof value === 'bigint'
  if (typeof b === 'string' && isNumber(a)) return equal(b, a)
  const left = typeof a === 'string' && isNumber(b) && NUMERAL.test(a) ? parseNumeral(a) : a
  return standardEquals?.call(0, undefined, [left, b]) === true
}

const ENVIRONMENT = celEnv({
  funcs: [
    ...REQUEST_FUNCTIONS,
    celFunc('_==_', [DYN, DYN], BOOL, equal),
    celFunc('_!=_', [DYN, DYN], BOOL, (a, b) => !equal(a, b)),
    ...Object.entries(ORDERINGS).flatMap(([name, compare]) =>
      [INT, DOUBLE].flatMap((number) => [
        celFunc(name, [STRING, number], BOOL, (a, b) => compare(parseNumeral(a), b)),
        celFunc(name, [number, STRING], BOOL, (a, b) => compare(a, parseNumeral(b))),
      ]),
    ),
    ...Object.entries(ARITHMETIC).flatMap(([name, apply]) => [
      celFunc(name, [DOUBLE, INT], DOUBLE, (a, b) => apply(a, Number(b))),
      celFunc(name, [INT, DOUBLE], DOUBLE, (a, b) => apply(Number(a), b)),
    ]),
  ],
})

/** Compiles a rule. It throws on a syntax error, an unknown function or nesting that is too deep. */
export function compileRule(source: string): Rule {
  const parsed = parseRule(source)
  const { variables, loops } = inspectSyntax(parsed.expr)
  const run = plan(ENVIRONMENT, parsed)
  const evaluate = (facts: Facts, ambiguities: string[] = []): unknown => {
    const bindings: Record<string, CelInput> = {}
    for (const name of variables) {
      if (facts[name] !== undefined) bindings[name] = toCelInput(facts[name], ambiguities)
    }
    resetInputLimits()
    const result = run(bindings)
    return isCelError(result) ? undefined : result
  }
  const test = (facts: Facts): boolean | undefined | Refusal => {
    const ambiguities: string[] = []
    const result = evaluate(facts, ambiguities)
    if (ambiguities[0] !== undefined) return new Refusal('ambiguous_request', ambiguities[0])
    return typeof result === 'boolean' ? result : undefined
  }
  return { variables, loops, test, evaluate }
}

function parseRule(source: string): ReturnType<typeof parse> {
  try {
    return parse(source)
  } catch (error) {
    throw error instanceof RangeError ? new Error(TOO_DEEP) : error
  }
}

/** Walks a rule's syntax tree to find its free variables and loops, and to check its depth and its functions. */
function inspectSyntax(expression: unknown): Pick<Rule, 'variables' | 'loops'> {
  const names = new Set<string>()
  const bound = new Set<string>()
  let isSlow = false
  const visit = (node: unknown, parentDepth: number): void => {
    if (typeof node !== 'object' || node === null) return
    const depth = 'exprKind' in node ? parentDepth + 1 : parentDepth
    if (depth > MAX_DEPTH) throw new Error(TOO_DEEP)
    if ('$typeName' in node && node.$typeName === 'cel.expr.Expr.Ident' && 'name' in node) names.add(String(node.name))
    if ('iterVar' in node && 'accuVar' in node) bound.add(String(node.iterVar)).add(String(node.accuVar))
    isSlow ||= 'function' in node && ['matches', ...SLOW_FUNCTIONS].includes(String(node.function))
    // Operators and macros have names that are not words.
    if ('function' in node && /^[a-z]/i.test(String(node.function)) && !ENVIRONMENT.funcs.find(String(node.function))) {
      throw new Error(`there is no function "${node.function}"`)
    }
    for (const child of Object.values(node)) visit(child, depth)
  }
  visit(expression, 0)
  const types = ['int', 'uint', 'double', 'bool', 'string', 'bytes', 'list', 'map', 'null_type', 'type']
  const variables = new Set([...names].filter((name) => !bound.has(name) && !types.includes(name)))
  return { variables, loops: isSlow || bound.size > 0 }
}

/** Converts a value for CEL. Objects convert lazily, so that only what the rule reads is added to `ambiguities`. */
function toCelInput(value: unknown, ambiguities: string[]): CelInput {
  if (value instanceof JsonNumber) {
    const exact = value.exact()
    if (exact === undefined) ambiguities.push(`A rule reads ${value.text.slice(0, 60)}, which it cannot hold exactly.`)
    return exact ?? Number.NaN
  }
  if (Array.isArray(value)) return value.map((item) => toCelInput(item, ambiguities))
  // The cast is safe because data that is not an object is a scalar, which CEL takes as it is.
  if (typeof value !== 'object' || value === null) return (value ?? null) as CelInput
  const members = value instanceof Map ? value : new Map(Object.entries(value).filter(([, v]) => v !== undefined))
  const map = celMap(new JsonObjectView(members, ambiguities))
  // The library's own `has` takes a null member for an absent one.
  map.has = (key): boolean => map.get(key) !== undefined
  return map
}

/** An object as CEL reads it. It notes an ambiguity when a rule asks for a key that is present only in another case. */
class JsonObjectView extends Map<string, CelInput> {
  constructor(
    private readonly members: Map<string, unknown>,
    private readonly ambiguities: string[],
  ) {
    super()
  }

  override get size(): number {
    return this.members.size
  }

  override get(key: string): CelInput | undefined {
    if (this.members.has(key)) return toCelInput(this.members.get(key), this.ambiguities)
    const otherCase = [...this.members.keys()].find((name) => foldCase(name) === foldCase(String(key)))
    if (otherCase !== undefined)
      this.ambiguities.push(`A rule reads "${key}", and the request spells it "${otherCase}".`)
    return undefined
  }

  override keys(): MapIterator<string> {
    return this.members.keys()
  }

  override entries(): MapIterator<[string, CelInput]> {
    return new Map([...this.members].map(([key, member]) => [key, toCelInput(member, this.ambiguities)])).entries()
  }
}
