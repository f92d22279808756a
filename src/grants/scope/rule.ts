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

/** What a rule may read, by variable: strict JSON, Maps or ordinary data. */
export type Facts = Record<string, unknown>

/** A compiled CEL expression. */
export interface Rule {
  readonly variables: ReadonlySet<string>
  /** Whether it has a macro such as `all` or `map`, or a regular expression: a short one can take very long. */
  readonly loops: boolean
  /** Undefined if the rule errors: the caller picks the stricter outcome. A refusal if it read something ambiguous. */
  test(facts: Facts): boolean | undefined | Refusal
  /** The value of an expression that is not a condition; undefined if it errors. */
  evaluate(facts: Facts): unknown
}

const { BOOL, DOUBLE, DYN, INT, STRING } = CelScalar
/** Evaluation recurses, and must not run out of stack in the middle of a request. */
const MAX_DEPTH = 100
const TOO_DEEP = `it is nested past the limit of ${MAX_DEPTH} levels`
const NUMERAL = /^-?\d+(\.\d+)?$/

/** Forms carry numbers as strings, so a numeral that meets a number is compared as one. */
function numeral(text: string): number | bigint {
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

/** JSON has one kind of number and CEL has two, which it will not mix unless told how. */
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
  const left = typeof a === 'string' && isNumber(b) && NUMERAL.test(a) ? numeral(a) : a
  return standardEquals?.call(0, undefined, [left, b]) === true
}

const ENVIRONMENT = celEnv({
  funcs: [
    celFunc('_==_', [DYN, DYN], BOOL, equal),
    celFunc('_!=_', [DYN, DYN], BOOL, (a, b) => !equal(a, b)),
    ...Object.entries(ORDERINGS).flatMap(([name, compare]) =>
      [INT, DOUBLE].flatMap((number) => [
        celFunc(name, [STRING, number], BOOL, (a, b) => compare(numeral(a), b)),
        celFunc(name, [number, STRING], BOOL, (a, b) => compare(a, numeral(b))),
      ]),
    ),
    ...Object.entries(ARITHMETIC).flatMap(([name, apply]) => [
      celFunc(name, [DOUBLE, INT], DOUBLE, (a, b) => apply(a, Number(b))),
      celFunc(name, [INT, DOUBLE], DOUBLE, (a, b) => apply(Number(a), b)),
    ]),
  ],
})

/** Throws on a syntax error, an unknown function or too deep a nesting. */
export function compileRule(source: string): Rule {
  const parsed = parseRule(source)
  const { variables, loops } = inspect(parsed.expr)
  const run = plan(ENVIRONMENT, parsed)
  const evaluate = (facts: Facts, doubts: string[] = []): unknown => {
    const bindings: Record<string, CelInput> = {}
    for (const name of variables) {
      if (facts[name] !== undefined) bindings[name] = present(facts[name], doubts)
    }
    const result = run(bindings)
    return isCelError(result) ? undefined : result
  }
  const test = (facts: Facts): boolean | undefined | Refusal => {
    const doubts: string[] = []
    const result = evaluate(facts, doubts)
    if (doubts[0] !== undefined) return new Refusal('ambiguous_request', doubts[0])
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

function inspect(expression: unknown): Pick<Rule, 'variables' | 'loops'> {
  const names = new Set<string>()
  const bound = new Set<string>()
  let matches = false
  const visit = (node: unknown, above: number): void => {
    if (typeof node !== 'object' || node === null) return
    const depth = 'exprKind' in node ? above + 1 : above
    if (depth > MAX_DEPTH) throw new Error(TOO_DEEP)
    if ('$typeName' in node && node.$typeName === 'cel.expr.Expr.Ident' && 'name' in node) names.add(String(node.name))
    if ('iterVar' in node && 'accuVar' in node) bound.add(String(node.iterVar)).add(String(node.accuVar))
    matches ||= 'function' in node && node.function === 'matches'
    // Operators and macros have names that are not words.
    if ('function' in node && /^[a-z]/i.test(String(node.function)) && !ENVIRONMENT.funcs.find(String(node.function))) {
      throw new Error(`there is no function "${node.function}"`)
    }
    for (const child of Object.values(node)) visit(child, depth)
  }
  visit(expression, 0)
  const types = ['int', 'uint', 'double', 'bool', 'string', 'bytes', 'list', 'map', 'null_type', 'type']
  const variables = new Set([...names].filter((name) => !bound.has(name) && !types.includes(name)))
  return { variables, loops: matches || bound.size > 0 }
}

/** Hands a value to CEL lazily, so that only what a rule reads can raise a doubt. */
function present(value: unknown, doubts: string[]): CelInput {
  if (value instanceof JsonNumber) {
    const exact = value.exact()
    if (exact === undefined) doubts.push(`A rule reads ${value.text.slice(0, 60)}, which it cannot hold exactly.`)
    return exact ?? Number.NaN
  }
  if (Array.isArray(value)) return value.map((item) => present(item, doubts))
  // What is left of data, once objects are ruled out, is a scalar that CEL takes as it is.
  if (typeof value !== 'object' || value === null) return (value ?? null) as CelInput
  const members = value instanceof Map ? value : new Map(Object.entries(value).filter(([, v]) => v !== undefined))
  const map = celMap(new JsonObjectView(members, doubts))
  // The library's own `has` takes a null member for an absent one.
  map.has = (key): boolean => map.get(key) !== undefined
  return map
}

class JsonObjectView extends Map<string, CelInput> {
  constructor(
    private readonly members: Map<string, unknown>,
    private readonly doubts: string[],
  ) {
    super()
  }

  override get size(): number {
    return this.members.size
  }

  override get(key: string): CelInput | undefined {
    if (this.members.has(key)) return present(this.members.get(key), this.doubts)
    const twin = [...this.members.keys()].find((name) => foldCase(name) === foldCase(String(key)))
    if (twin !== undefined) this.doubts.push(`A rule reads "${key}", and the request spells it "${twin}".`)
    return undefined
  }

  override keys(): MapIterator<string> {
    return this.members.keys()
  }

  override entries(): MapIterator<[string, CelInput]> {
    return new Map([...this.members].map(([key, member]) => [key, present(member, this.doubts)])).entries()
  }
}
