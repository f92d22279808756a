// The kinds of value that configs and API requests are made of. Each takes the spellings that people type.

import { closest } from 'fastest-levenshtein'
import { z } from 'zod'
import { multiply, readDecimal } from '../grants/meters/amount.js'
import type { Rate } from '../grants/meters/meter.js'
import { compileRule } from '../grants/scope/rule.js'
import { readDuration } from '../syntax/duration.js'
import { messageOf } from '../syntax/messages.js'

/** An error quotes a bad value up to this length, which is a few lines of a terminal. */
const MAX_QUOTED_LENGTH = 200

/** The message for a number with separators. Inside `{ }`, YAML reads `1,000` as the number 1 and a key. */
export const SPLIT_NUMBER = 'a comma splits a number in two; write it without separators'

/** Reads bytes from `200MB`, `200 mb`, `1.5GiB` or a plain count. */
export function readSize(text: string): number | undefined {
  const [, amount, prefix = '', binary] = /^(\d+(?:\.\d+)?)\s*(?:([kmgt])(i)?b?|b|bytes?)?$/i.exec(text.trim()) ?? []
  const decimal = amount === undefined ? undefined : readDecimal(amount)
  if (decimal === undefined) return undefined
  const exponent = prefix === '' ? 0 : 'kmgt'.indexOf(prefix.toLowerCase()) + 1
  const unit = (binary === undefined ? 1000 : 1024) ** exponent
  const bytes = Math.floor(Number(multiply(decimal, String(unit))))
  return Number.isSafeInteger(bytes) ? bytes : undefined
}

/** Reads a rate from `60/min`, `60 per minute` or `100/10s`. */
export function readRate(text: string): Rate | undefined {
  const [, calls, span] = /^(\d{1,12})\s*(?:\/|per\s)\s*(.+)$/i.exec(text.trim()) ?? []
  const per_ms = span === undefined ? undefined : readPeriod(span)
  return per_ms !== undefined && Number(calls) > 0 ? { count: Number(calls), per_ms } : undefined
}

/** Reads a duration above zero. A unit alone, such as `min`, means one of it. */
function readPeriod(text: string): number | undefined {
  return readDuration(/^\d/.test(text) ? text : `1${text}`) || undefined
}

/** A value written as text or as a number. `expected` completes "… is not". */
export function scalar<T>(expected: string, read: (text: string) => T | undefined): z.ZodType<T, string | number> {
  const error = (issue: { input?: unknown }): string =>
    issue.input === undefined ? `is missing: give ${expected}` : `expected ${expected}`
  return z.union([z.string(), z.number()], { error }).transform((input, context) => {
    const value = read(String(input))
    if (value === undefined) context.addIssue(`${quoted(input)} is not ${expected}`)
    return value ?? z.NEVER
  })
}

/** Quotes a value whole or not at all, since a secret that was cut short would escape redaction. */
function quoted(input: string | number): string {
  const { length } = String(input)
  return length > MAX_QUOTED_LENGTH ? `a text of ${length} characters` : JSON.stringify(input)
}

export const duration = scalar('a duration with a unit, such as 30s, 10m or 8h, up to 3650d', readDuration)
export const period = scalar('a duration above zero with a unit, such as 10m, 8h or 1d, up to 3650d', readPeriod)
export const size = scalar('a size, such as 500KB or 200MB', readSize)
export const rate = scalar('a rate with a unit, such as 60/min or 5/s', readRate)
export const decimal = scalar('an amount in digits, such as 200 or 19.99', (text) => readDecimal(text.trim()))
export const count = scalar('a whole number in digits, without separators', (text) =>
  /^\d{1,15}$/.test(text.trim()) ? Number(text) : undefined,
)
export const positive = count.refine((value) => value > 0, 'must be at least 1')
/** Text, even where YAML took it for a number or a boolean. */
export const text = z.union([z.string(), z.number(), z.boolean()], { error: 'expected text' }).transform(String)

export const httpUrl = scalar('an http or https URL', (url) =>
  /^https?:\/\//i.test(url.trim()) && URL.canParse(url) ? url.trim() : undefined,
)

export const origin = httpUrl
  .refine((url) => new URL(url).href === `${new URL(url).origin}/`, 'give a scheme, a host and a port, and no more')
  .transform((url) => new URL(url).origin)

/** A mapping with a `url`, which may stand alone. */
export function orUrl<T extends z.ZodType>(mapping: T): z.ZodType<z.output<T>, unknown> {
  return z.preprocess((input) => (typeof input === 'string' ? { url: input } : input), mapping)
}

export interface Endpoint {
  host: string
  port: number
}

/** An address to listen on. A bare port listens on loopback. */
export const endpoint = scalar('an address to listen on, such as 127.0.0.1:7400', (address): Endpoint | undefined => {
  const [, host = '127.0.0.1', port] = /^(?:(\[[\da-f:.]+\]|[\w.-]+)?:)?(\d{1,5})$/i.exec(address.trim()) ?? []
  return Number(port) < 65_536 ? { host: host.replace(/^\[|\]$/g, ''), port: Number(port) } : undefined
})

/** The name of a profile, a server or the like. Names become keys of objects, parts of URLs and parts of tool names. */
export const name = z
  .string()
  .regex(/^[A-Za-z][\w-]{0,63}$/, 'a name starts with a letter and has up to 64 letters, digits, "-" and "_"')
  .refine((value) => !(value in Object.prototype), 'this name is reserved')

/** A mapping from names to items, in the order of the file. */
export function named<T extends z.ZodType>(item: T): z.ZodType<Map<string, z.output<T>>, unknown> {
  // Zod would skip the key `__proto__` without an error.
  const checked = (input: unknown, context: z.core.$RefinementCtx): unknown => {
    if (Object.hasOwn(input ?? {}, '__proto__'))
      context.addIssue({ code: 'custom', path: ['__proto__'], message: 'this name is reserved' })
    return input
  }
  return z.preprocess(checked, z.record(name, item)).transform((record) => new Map(Object.entries(record)))
}

/** A list; one item may stand for a list of one. */
export function list<T extends z.ZodType>(item: T): z.ZodType<z.output<T>[], unknown> {
  return z.preprocess((input) => (Array.isArray(input) || input === undefined ? input : [input]), z.array(item))
}

/** A mapping in which an unknown key is an error that names the nearest valid one. */
export function section<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  const error = (issue: z.core.$ZodRawIssue): string | undefined => {
    const key = issue.code === 'unrecognized_keys' ? issue.keys[0] : undefined
    if (key === undefined) return undefined
    if (/^\d+$/.test(key)) return SPLIT_NUMBER
    return `unknown key "${key}"; the nearest valid key is "${closest(key, Object.keys(shape))}"`
  }
  return z.strictObject(shape, { error })
}

/** The source of a CEL rule that reads only these variables. */
export function rule(variables: readonly string[]): z.ZodType<string, string | number | boolean> {
  return text.pipe(z.string().max(4096)).superRefine((source, context) => {
    try {
      const unknown = [...compileRule(source).variables].find((variable) => !variables.includes(variable))
      if (unknown !== undefined) context.addIssue(`the rule reads "${unknown}"; it can read ${variables.join(', ')}`)
    } catch (error) {
      context.addIssue(`the rule is not valid CEL: ${messageOf(error)}`)
    }
  })
}

const headerValue = z
  .string()
  .trim()
  .regex(/^[\t\x20-\x7e]*$/, 'a header value is one line of ASCII')

/** Header names in lower case, with their values. */
export const headers = z
  .record(z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, 'not a header name'), text.pipe(headerValue))
  .transform((record) => Object.fromEntries(Object.entries(record).map(([key, value]) => [key.toLowerCase(), value])))
