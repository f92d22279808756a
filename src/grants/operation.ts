import { foldCase, type Json, JsonObject } from './json.js'
import type { Amounts } from './meters/amount.js'
import { Refusal } from './refusal.js'
import type { Path } from './scope/path.js'
import type { Origin } from './scope/pattern.js'
import type { Facts } from './scope/rule.js'

/** The most fields in a form or a query, which bounds the memory that parsing takes. The value is a round guess. */
const MAX_FORM_FIELDS = 100_000

/** The classes of operation, from the least strict to the strictest. */
export const CLASSES = ['read', 'write', 'irreversible'] as const
export type Class = (typeof CLASSES)[number]
export type Door = 'models' | 'tools' | 'egress' | 'site'

/**
 * Where an operation goes. `kind` is the key of a scope that can cover it.
 * - `models`: a model, whose `name` is `PROVIDER/MODEL`. `others` are the further models that the request names. A
 *   request that concerns no model, such as one for the list of them, has the name `PROVIDER/`.
 * - `tools`: an MCP tool, whose `name` is `SERVER.TOOL`.
 * - `apis`: a path below the URL of a configured API.
 * - `urls`: a URL on the web. `whole` marks a tunnel, which can carry any request to the origin unseen.
 * - `paths`: a path on the user's own site.
 */
export type Address =
  | { readonly kind: 'models'; readonly name: string; readonly others?: readonly string[] }
  | { readonly kind: 'tools'; readonly name: string }
  | { readonly kind: 'apis'; readonly api: string; readonly path: Path }
  | { readonly kind: 'urls'; readonly origin: Origin; readonly path: Path; readonly whole?: true }
  | { readonly kind: 'paths'; readonly path: Path }

/**
 * A tool's arguments or a parsed body. A body that is neither JSON nor a form stays a buffer, which no rule can read.
 */
export type Args = Json | Buffer

/** A request as the gate sees it, whichever door it came through. */
export interface Operation {
  readonly door: Door
  readonly class: Class
  /** The HTTP or MCP method. */
  readonly method: string
  /** Other methods that the request asks the server to use, as with `X-HTTP-Method-Override`. */
  readonly overrides?: readonly string[]
  /** An HTTP request's raw headers, with names and values alternating. Only an approval looks at them. */
  readonly headers?: readonly string[]
  readonly address: Address
  /** The whole address as text, query included. The ledger shows it, and an approval is bound to it. */
  readonly target: string
  /** The name under which `ledger --host` finds the operation. */
  readonly host?: string
  /** The arguments or body. They are undefined until the body has been read. */
  args?: Args
  /** Arguments that were read only so that the ledger can record them. No decision depends on them. */
  ledgerArgs?: Args
  /** What the door knows of the client, for the `data` of the request's draw or refusal. No decision depends on it. */
  ledgerData?: Record<string, unknown> | undefined
  /** Set if the door only records refusals and forwards the request anyway. Nobody is asked to approve it. */
  observed?: true
  /**
   * The most that the request is expected to use, in units that its door measures, such as `{ usd: '0.4', tokens: 900 }`.
   * It is drawn on top of the profile's prices, and `Outcome.used` later replaces it. No amount may be negative. The
   * gate counts calls, writes and bytes itself.
   */
  reservation?: Amounts
}

export function stricter(a: Class, b: Class): Class {
  return CLASSES.indexOf(a) >= CLASSES.indexOf(b) ? a : b
}

/** The variables that `factsOf` gives a rule. */
export const OPERATION_VARIABLES = ['args', 'method', 'model', 'tool', 'host', 'path', 'query']

/** One way in which an upstream could understand an operation. `path` is undefined where it does not matter. */
export interface Interpretation {
  method: string
  path: string | undefined
}

/**
 * The interpretations of an operation that a rule which reads `variables` could tell apart. The rule holds for the
 * operation only if it holds for each of them.
 */
export function interpretationsOf(
  { address, method, overrides = [] }: Pick<Operation, 'address' | 'method' | 'overrides'>,
  variables: ReadonlySet<string>,
): Interpretation[] {
  const readsPath = variables.has('path') || variables.has('target')
  const paths = readsPath && 'path' in address ? address.path.interpretations : [undefined]
  const interpretations: Interpretation[] = []
  for (const candidate of variables.has('method') ? [method, ...overrides] : [method]) {
    for (const path of paths) interpretations.push({ method: candidate, path })
  }
  return interpretations
}

/** The operation's target, with one interpretation of its path substituted for the path as it was sent. */
export function targetAs({ address, target }: Operation, path: string | undefined): string {
  if (!('path' in address) || path === undefined) return target
  const { raw, query } = address.path
  if (!target.endsWith(raw + query)) return target
  return target.slice(0, -(raw + query).length) + Buffer.from(path, 'latin1').toString() + query
}

/**
 * The values that a rule which reads `variables` is given for an operation. `path` is one interpretation of its path.
 */
export function factsOf(
  operation: Pick<Operation, 'address' | 'method' | 'args'>,
  variables: ReadonlySet<string>,
  path?: string,
): Facts | Refusal {
  const { address, method } = operation
  const args = operation.args instanceof Buffer ? undefined : operation.args
  if (address.kind === 'tools') return { args, method, tool: address.name }
  if (address.kind === 'models') return { args, method, model: address.name }
  const query = variables.has('query') ? readForm(address.path.query) : undefined
  if (query instanceof Refusal) return query
  const host = address.kind === 'urls' ? address.origin.host : undefined
  return { args, method, host, query, path: Buffer.from(path ?? address.path.raw, 'latin1').toString() }
}

/** Parses a form body or a query. Only a key that ends in `[]` may repeat, and its values become a list. */
export function readForm(text: string): JsonObject | Refusal {
  if (text.length > MAX_FORM_FIELDS && text.split('&', MAX_FORM_FIELDS + 1).length > MAX_FORM_FIELDS) {
    return new Refusal('too_large', `The form is past the limit of ${MAX_FORM_FIELDS} fields.`)
  }
  const form = new JsonObject()
  const seen = new Set<string>()
  for (const [key, value] of new URLSearchParams(text)) {
    const list = form.get(key)
    const isNewField = (): boolean => seen.add(fieldSteps(key).join('.')).size > form.size
    if (Array.isArray(list)) list.push(value)
    else if (isNewField()) form.set(key, key.endsWith('[]') ? [value] : value)
    else return new Refusal('ambiguous_request', `The field "${key.slice(0, 80)}" appears twice, in some spelling.`)
  }
  return form
}

/**
 * Splits a form key into the nested field names that a lenient server would take it for. For example, PHP, Rack or qs
 * read `[a]`, ` a`, `a[]` and `a%00b` as `a`.
 */
export function fieldSteps(key: string): string[] {
  return foldCase(key.replace(/\0.*/s, '')).match(/[^[\].\s]+/g) ?? []
}
