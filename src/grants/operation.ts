import { foldCase, type Json, JsonObject } from './json.js'
import { Refusal } from './refusal.js'
import type { Path } from './scope/path.js'
import type { Origin } from './scope/pattern.js'
import type { Facts } from './scope/rule.js'

const MAX_FORM_FIELDS = 100_000

/** From the mildest to the strictest. */
export const CLASSES = ['read', 'write', 'irreversible'] as const
export type Class = (typeof CLASSES)[number]
export type Door = 'tools' | 'egress' | 'site'

/** Where an operation goes. `kind` is the scope key that can cover it. */
export type Address =
  | { readonly kind: 'tools' /** `SERVER.TOOL` */; readonly name: string }
  | { readonly kind: 'apis'; readonly api: string /** Below the API's URL. */; readonly path: Path }
  | {
      readonly kind: 'urls'
      readonly origin: Origin
      readonly path: Path /** Any request to the origin, unseen: a tunnel. */
      readonly whole?: true
    }
  | { readonly kind: 'paths'; readonly path: Path }

/** A tool's arguments or a parsed body; a body that is neither JSON nor a form is its bytes, and no rule can read it. */
export type Args = Json | Buffer

/** A request as the gate sees it, whichever door it came through. */
export interface Operation {
  readonly door: Door
  readonly class: Class
  /** The HTTP or MCP method. */
  readonly method: string
  /** Methods that the request asks to be taken for instead. */
  readonly overrides?: readonly string[]
  /** Of an HTTP request: names and values in turns, as they came. Only an approval looks at them. */
  readonly headers?: readonly string[]
  readonly address: Address
  /** The whole address as text, query included: what the ledger shows and an approval binds. */
  readonly target: string
  /** The name that `ledger --host` finds it under. */
  readonly host?: string
  /** Undefined until the body has been read. */
  args?: Args
  /** Arguments that were read for the ledger alone. Nothing is judged by them. */
  ledgerArgs?: Args
  /** Its door only records refusals and lets it pass, so nobody is asked to approve it. */
  observed?: true
}

export function stricter(a: Class, b: Class): Class {
  return CLASSES.indexOf(a) >= CLASSES.indexOf(b) ? a : b
}

/** The variables that `factsOf` gives a rule. */
export const OPERATION_VARIABLES = ['args', 'method', 'tool', 'host', 'path', 'query']

/** One way in which a server could take an operation. */
export interface Interpretation {
  method: string
  path: string | undefined
}

/** Those that differ in one of `variables`. A rule holds for an operation only if it holds for each of them. */
export function interpretationsOf(
  { address, method, overrides = [] }: Pick<Operation, 'address' | 'method' | 'overrides'>,
  variables: ReadonlySet<string>,
): Interpretation[] {
  const readsPath = variables.has('path') || variables.has('target')
  const paths = readsPath && address.kind !== 'tools' ? address.path.interpretations : [undefined]
  const readings: Interpretation[] = []
  for (const one of variables.has('method') ? [method, ...overrides] : [method]) {
    for (const path of paths) readings.push({ method: one, path })
  }
  return readings
}

/** The target with one reading of its path in the place of the path as it was sent. */
export function targetAs({ address, target }: Operation, path: string | undefined): string {
  if (address.kind === 'tools' || path === undefined) return target
  const { raw, query } = address.path
  if (!target.endsWith(raw + query)) return target
  return target.slice(0, -(raw + query).length) + Buffer.from(path, 'latin1').toString() + query
}

/** What a rule that reads `variables` learns of an operation. `path` is one reading of its path. */
export function factsOf(
  operation: Pick<Operation, 'address' | 'method' | 'args'>,
  variables: ReadonlySet<string>,
  path?: string,
): Facts | Refusal {
  const { address, method } = operation
  const args = operation.args instanceof Buffer ? undefined : operation.args
  if (address.kind === 'tools') return { args, method, tool: address.name }
  const query = variables.has('query') ? readForm(address.path.query) : undefined
  if (query instanceof Refusal) return query
  const host = address.kind === 'urls' ? address.origin.host : undefined
  return { args, method, host, query, path: Buffer.from(path ?? address.path.raw, 'latin1').toString() }
}

/** A form body or a query. Only a key that ends in `[]` may repeat, and it gives a list. */
export function readForm(text: string): JsonObject | Refusal {
  if (text.length > MAX_FORM_FIELDS && text.split('&', MAX_FORM_FIELDS + 1).length > MAX_FORM_FIELDS) {
    return new Refusal('too_large', `The form is past the limit of ${MAX_FORM_FIELDS} fields.`)
  }
  const form = new JsonObject()
  const seen = new Set<string>()
  for (const [key, value] of new URLSearchParams(text)) {
    const list = form.get(key)
    if (Array.isArray(list)) list.push(value)
    else if (seen.add(fieldSteps(key).join('.')).size > form.size) form.set(key, key.endsWith('[]') ? [value] : value)
    else return new Refusal('ambiguous_request', `The field "${key.slice(0, 80)}" appears twice, in some spelling.`)
  }
  return form
}

/** The field that lenient servers take a key for: PHP, Rack or qs read `[a]`, ` a`, `a[]` and `a%00b` as `a`. */
export function fieldSteps(key: string): string[] {
  return foldCase(key.replace(/\0.*/s, '')).match(/[^[\].\s]+/g) ?? []
}
