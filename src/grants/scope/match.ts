// Finds the allowance that an operation draws on within one grant's terms, and works out what the operation costs.
import { type Json, JsonNumber, JsonObject } from '../json.js'
import { type Amounts, add, addAll, multiply, readDecimal } from '../meters/amount.js'
import type { Address, Args, Class, Operation } from '../operation.js'
import { Refusal } from '../refusal.js'
import type { Allowance, CompiledTerms, Price } from '../terms.js'
import type { Scope } from './scope.js'

const UNREAD_BODY =
  ' Its body could not be read: a rule reads JSON or a form, in UTF-8, of up to 32 MiB, plain or in gzip, deflate or br.'

/**
 * The first allowance of the operation's class whose scope covers it. `needs_body` means that a rule reads the
 * arguments, so the caller must read the body and ask again.
 */
export function matchAllowance(terms: CompiledTerms, operation: Operation): Allowance | Refusal | 'needs_body' {
  for (const { allowance, scope, within } of terms.index.for(operation.address)) {
    if (allowance.class !== operation.class) continue
    const matched = scope.covers(operation)
    if (matched === 'outside') continue
    const coverage = matched === 'inside' && within !== undefined ? within.covers(operation) : matched
    if (coverage === 'inside') return allowance
    if (coverage === 'needs_body' || coverage instanceof Refusal) return coverage
    // An operation that is partly inside is not tried on later allowances, which would be a way round a strict one.
    break
  }
  return outOfScope(operation, candidateAllowances(terms, operation.address, operation.class)[0])
}

/**
 * The refusal for an operation that no allowance covers. `nearest` is an allowance that covers its address, so that
 * allowance's conditions are the likely cause.
 */
export function outOfScope(operation: Operation, nearest?: Allowance): Refusal {
  // The query is left out because it may hold a secret, and this sentence goes into the ledger.
  const request = `${operation.method} ${operation.target.slice(0, 200).replace(/\?.*/s, '')}`
  const conditions = [nearest?.scope, nearest?.within].flatMap((scope) => conditionsOf(scope ?? {}))
  const hint = conditions.length === 0 ? '' : ` "${nearest?.name}" takes it only ${conditions.join(' and ')}.`
  const isUnread = operation.args instanceof Buffer && /\bargs\b/.test(hint)
  const detail = `No ${operation.class} allowance of this grant covers ${request}.${hint}${isUnread ? UNREAD_BODY : ''} Do not retry it.`
  return new Refusal('out_of_scope', detail)
}

function conditionsOf({ methods, when }: Scope): string[] {
  return [methods && `by ${methods.join(' or ')}`, when && `when \`${when}\``].filter((words) => words !== undefined)
}

/** The allowances that some call to this address could draw on, whatever its method and arguments. */
export function candidateAllowances(terms: CompiledTerms, address: Address, kind: Class): Allowance[] {
  const found: Allowance[] = []
  for (const { allowance, scope, within } of terms.index.for(address)) {
    if (allowance.class !== kind || scope.coversAddress(address) !== 'inside') continue
    if (within === undefined || within.coversAddress(address) === 'inside') found.push(allowance)
    if (!scope.conditional && allowance.scope.methods === undefined) break
  }
  return found
}

export function pricedByArgs(allowance: Allowance): boolean {
  return allowance.cost !== undefined && Object.values(allowance.cost).some((price) => 'field' in price)
}

/** The counts that an operation draws whatever its prices are. */
export function baseCost(operation: Operation): Amounts {
  return operation.class === 'read' ? { calls: 1 } : { calls: 1, writes: 1 }
}

/**
 * Everything that an operation draws: its counts, its door's reservation and its prices. The root grant's allowance
 * sets the prices, so no child can change them.
 */
export function costOf(root: Allowance, operation: Operation): Amounts | Refusal {
  const cost = baseCost(operation)
  if (operation.reservation !== undefined) addAll(cost, operation.reservation)
  if (root.cost === undefined) return cost
  for (const [unit, price] of Object.entries(root.cost)) {
    if ('constant' in price) {
      cost[unit] = add(cost[unit], price.constant)
      continue
    }
    const amount = readDecimal(numeralAt(operation.args, price.field))
    if (amount === undefined) {
      const detail = `The cost in ${unit} is ${describePrice(price)}, which must be present, a number of up to 30 digits and not negative.`
      return new Refusal('invalid_cost', detail, { allowance: root.name })
    }
    cost[unit] = add(cost[unit], multiply(amount, price.scale ?? '1'))
  }
  return cost
}

export function describePrice(price: Price): string {
  if ('constant' in price) return price.constant
  return `args.${price.field.join('.')}${price.scale === undefined ? '' : ` * ${price.scale}`}`
}

/** The text of the number or string at a path within the arguments, or an empty string if there is none. */
function numeralAt(args: Args | undefined, field: string[]): string {
  let value: Args | Json | undefined = args
  for (const key of field) {
    if (Array.isArray(value)) value = value[Number(key)]
    else value = value instanceof JsonObject ? value.get(key) : undefined
  }
  // A form spells a nested field as `a[b]`.
  const formKey = field.map((key, index) => (index === 0 ? key : `[${key}]`)).join('')
  value ??= args instanceof JsonObject ? args.get(formKey) : undefined
  if (value instanceof JsonNumber) return value.text
  return typeof value === 'string' ? value : ''
}
