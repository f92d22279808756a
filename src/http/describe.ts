import { JsonObject } from '../grants/json.js'
import { type Class, type Door, type Operation, stricter } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import type { Classifier, HttpAddress } from './classing.js'
import type { Inbound } from './inbound.js'
import { isWebSocket } from './listener.js'

/** Some servers take an underscore in a header's name for a hyphen. */
const OVERRIDE_HEADER = /^x[-_](http[-_]method([-_]override)?|method[-_]override)$/i
/** PHP reads a dot or a space in a field's name as an underscore. */
const OVERRIDE_FIELD = /^[_. ]method(\[.*)?$/i

export interface Destination {
  door: Door
  address: HttpAddress
  target: string
  host?: string
}

/** Turns an HTTP request into an operation. It answers at once unless the class depends on the body. */
export function describe(
  inbound: Inbound,
  to: Destination,
  classifier: Classifier,
): Operation | Refusal | Promise<Operation | Refusal> {
  const overrides = overridesOf(inbound.req.rawHeaders, to.address.path.query)
  if (inbound.req.method !== 'POST' || !inbound.small || inbound.format !== 'form') {
    return classed(inbound, to, classifier, overrides, undefined)
  }
  return inbound.readBody().then((form) => {
    if (form instanceof Refusal) return form
    return classed(inbound, to, classifier, [...overrides, ...overridesOf([], form.toString())], undefined)
  })
}

/** For a request that this process makes for an agent. `headers` are names and values in turns. */
export function describeBodiless(
  method: string,
  headers: string[],
  to: Destination,
  classifier: Classifier,
): Operation | Refusal {
  const operation = operationOf(
    method,
    'read',
    to,
    classifier,
    overridesOf(headers, to.address.path.query),
    new JsonObject(),
  )
  if (operation === 'unread') throw new Error('a rule lacks arguments that it was given')
  return operation
}

function classed(
  inbound: Inbound,
  to: Destination,
  classifier: Classifier,
  overrides: string[],
  args: Operation['args'],
): Operation | Refusal | Promise<Operation | Refusal> {
  const mildest = isWebSocket(inbound.req) ? 'write' : 'read'
  const operation = operationOf(inbound.req.method ?? 'GET', mildest, to, classifier, overrides, args)
  if (operation !== 'unread') return operation
  return inbound
    .readArgs()
    .then((read) => (read instanceof Refusal ? read : classed(inbound, to, classifier, overrides, read)))
}

function operationOf(
  method: string,
  mildest: Class,
  { door, address, target, host }: Destination,
  classifier: Classifier,
  overrides: string[],
  args: Operation['args'],
): Operation | Refusal | 'unread' {
  let kind = mildest
  for (const reading of [method, ...overrides]) {
    const found = classifier.classify(reading, address, args)
    if (found instanceof Refusal || found === 'unread') return found
    kind = stricter(kind, found)
  }
  return {
    door,
    class: kind,
    method,
    overrides: overrides.length > 0 ? overrides : undefined,
    address,
    target,
    host,
    args,
  }
}

/** The methods that a request asks to be taken for, in its headers or in the fields of a query or a form. */
function overridesOf(rawHeaders: string[], fields: string): string[] {
  const values: string[] = []
  for (let index = 0; index < rawHeaders.length; index += 2) {
    if (OVERRIDE_HEADER.test(rawHeaders[index] ?? '')) values.push(rawHeaders[index + 1] ?? '')
  }
  if (fields !== '' && /method|%/i.test(fields)) {
    for (const [key, value] of new URLSearchParams(fields.replaceAll(';', '&')))
      if (OVERRIDE_FIELD.test(key)) values.push(value)
  }
  if (values.length === 0) return values
  return [...new Set(values.flatMap((value) => value.split(',').map((name) => name.trim().toUpperCase())))]
}
