// Web frameworks let a request name a method other than its own, in a header, the query or a `_method` field of its
// body. This file finds every such override, so that a DELETE cannot pass for a POST.
import { Refusal } from '../grants/refusal.js'
import { normalisePath } from '../grants/scope/path.js'
import { contentCodingOf } from '../http/content-coding.js'
import { type HeaderList, headerIn } from '../http/headers.js'

/** Stands for a method that is named but cannot be read. No rule knows it, so it gets the strictest class. */
const UNREADABLE = '?'
/** These bound what a scan keeps: a field's name or value, and a part's head. Both are round guesses. */
const MAX_FIELD_BYTES = 256
const MAX_PART_HEAD_BYTES = 16 * 1024

/** Some servers take an underscore in a header's name for a hyphen. */
const OVERRIDE_HEADER = /^x[-_](http[-_]method([-_]override)?|method[-_]override)$/i
/** PHP skips the spaces before a field's name, and reads a dot or a space in it as an underscore. */
const OVERRIDE_FIELD = /^ *[_. ]method([[\0].*)?$/is
/** A quick test for whether a form has to be parsed at all. */
const METHOD_IN_FORM = new RegExp(escapablePattern('method', '%'), 'i')
/** A JSON `"_method"`. Group 1 is its text value, and group 2 shows that it is no member with a text value. */
const METHOD_IN_JSON = new RegExp(
  `(?<!\\\\)"${escapablePattern('_method', '\\\\u00')}"(?:\\s{0,64}:\\s{0,64}"([^"]{0,32})")?(\\s*:\\s*[^\\s"]|\\s*[,\\]}])?`,
  'gi',
)
/** The head of a part that is named `_method`, or whose name is split into sections (RFC 2231) and so could be. */
const METHOD_IN_PART = /\bname\*\d|(\bname\*?\s*=|content-id:)[\s"']*([\w-]+'[\w-]*')?[_. ]method(?![\w-])/i
/** Captures the boundary of a `Content-Type` that names exactly one. */
const BOUNDARY = /^(?:(?!boundary).)*;\s*boundary="?([^\s",;\\]+)(?!.*boundary[\s*\d]*=)/i
/** A charset that is not based on ASCII, such as UTF-16. In one, the server would see other field names than we do. */
const OTHER_CHARSET = /charset\s*=(?!\s*"?(utf-?8|us-ascii|iso-?8859|latin|windows-125|shift|euc|gb|big5|koi))/i

/** Reads as much of `text` as it can judge. `rest` goes in front of what comes next. */
type FieldScanner = (text: string, last: boolean) => { values: string[]; rest: string }

/** The methods that a request's headers and query name. */
export function overridesInHead(headers: HeaderList, query: string): string[] {
  const values = overridesInFields(query)
  for (let index = 0; index < headers.length; index += 2) {
    if (OVERRIDE_HEADER.test(headers[index] ?? '')) values.push(headers[index + 1] ?? '')
  }
  return methodsIn(values)
}

/** Looks for `_method` in the body of a POST as it passes, keeping no more than one field's name and value. */
export class BodyScan {
  private rest = ''

  private constructor(private readonly read: FieldScanner) {}

  /** Returns undefined for a type in which no server looks. Rack takes a body that has no type for a form. */
  static of(headers: HeaderList): BodyScan | Refusal | undefined {
    const type = headerIn(headers, 'content-type') ?? ''
    if (type === '') return new BodyScan(scanForm)
    if (!isForm(type)) return /[/+]json/i.test(type) ? new BodyScan(scanJson) : undefined
    if (contentCodingOf(headers) !== '' || OTHER_CHARSET.test(type)) {
      const detail = 'The fields of a compressed form, or of one in this charset, cannot be checked.'
      return new Refusal('ambiguous_request', `${detail} If the body is not a form, set Content-Type.`)
    }
    if (!/^multipart/i.test(type)) return new BodyScan(scanForm)
    const boundary = BOUNDARY.exec(type)?.[1]
    if (boundary === undefined) return new Refusal('ambiguous_request', 'A multipart body needs exactly one boundary.')
    return new BodyScan((text, last) => scanMultipart(text, last, `--${boundary}`))
  }

  /** Returns the methods of the override fields that this chunk completes. */
  next(chunk: Buffer, last: boolean): string[] {
    const { values, rest } = this.read(this.rest + chunk.toString('latin1'), last)
    this.rest = rest
    return methodsIn(values)
  }
}

export function isForm(type = ''): boolean {
  return /^(application\/x-www-form-urlencoded|multipart\/)/i.test(type)
}

function scanForm(text: string, last: boolean): ReturnType<FieldScanner> {
  const end = last ? text.length : Math.max(text.lastIndexOf('&'), text.lastIndexOf(';')) + 1
  const unfinished = text.slice(end).replace(/^(?:[+ ]|%20)+/, ' ')
  const equals = unfinished.indexOf('=')
  const rest =
    equals === -1 ? clipped(unfinished) : clipped(unfinished.slice(0, equals)) + clipped(unfinished.slice(equals))
  return { values: overridesInFields(text.slice(0, end)), rest }
}

function clipped(text: string): string {
  return text.length > MAX_FIELD_BYTES ? text.slice(0, MAX_FIELD_BYTES) + UNREADABLE : text
}

function overridesInFields(fields: string): string[] {
  if (fields === '' || !METHOD_IN_FORM.test(fields)) return []
  const named = [...new URLSearchParams(fields.replaceAll(';', '&'))].filter(([key]) => OVERRIDE_FIELD.test(key))
  return named.map(([, value]) => value)
}

/** Laravel looks in JSON too. Only a member whose value is text counts, at whatever depth. */
function scanJson(text: string, last: boolean): ReturnType<FieldScanner> {
  const values: string[] = []
  for (const { 1: value, 2: other, index } of text.matchAll(METHOD_IN_JSON)) {
    if (value !== undefined) values.push(value.includes('\\') ? UNREADABLE : value)
    else if (other === undefined && (last || text.length - index >= MAX_FIELD_BYTES)) values.push(UNREADABLE)
  }
  const from = Math.max(0, text.length - MAX_FIELD_BYTES)
  return { values, rest: text.slice(text[from] === '"' ? from + 1 : from) }
}

/** Scans a multipart body. A part whose head has not all come is kept for the next chunk. */
function scanMultipart(text: string, last: boolean, delimiter: string): ReturnType<FieldScanner> {
  const values: string[] = []
  for (let at = text.indexOf(delimiter); at !== -1; at = text.indexOf(delimiter, at + 1)) {
    if (/\w/.test(text.charAt(at + delimiter.length))) continue
    const part = text.slice(at, at + MAX_PART_HEAD_BYTES)
    const value = methodOfPart(part, delimiter)
    const isIncomplete = value === undefined && part.length < MAX_PART_HEAD_BYTES
    if (isIncomplete && !last) return { values, rest: part }
    // The delimiter that closes the body has no head after it.
    if (isIncomplete && !namesMethod(part)) break
    values.push(value ?? UNREADABLE)
    if (values.at(-1) === UNREADABLE) break
  }
  return { values, rest: text.slice(1 - delimiter.length) }
}

/** The method that a part names. It is empty for another field, and undefined if too little of the part is here. */
function methodOfPart(part: string, delimiter: string): string | undefined {
  const newline = /^[^\r\n]*\n/.test(part) ? '\n' : '\r\n'
  const end = part.indexOf(newline + newline)
  if (end === -1) return undefined
  const head = part.slice(0, end)
  if (head.includes(delimiter, 1)) return UNREADABLE
  if (!namesMethod(head)) return ''
  // Servers differ on where a head ends if its lines end in more than one way, and on transfer encodings.
  if (/[\r\n]|transfer-encoding:(?!\s*(binary|[78]bit))/i.test(head.replaceAll(newline, ' '))) return UNREADABLE
  return /^([\w-]{0,32})\r?\n--/.exec(part.slice(end + 2 * newline.length))?.[1]
}

function namesMethod(head: string): boolean {
  return METHOD_IN_PART.test(normalisePath(head.replaceAll('\\', '')))
}

function methodsIn(values: string[]): string[] {
  if (values.length === 0) return values
  const names = values.flatMap((value) => value.split(',').map((name) => name.trim().toUpperCase()))
  return [...new Set(names)].filter((name) => name !== '')
}

/** A pattern for a word in which any letter, in either case, may be written as `prefix` and two hex digits. */
function escapablePattern(word: string, prefix: string): string {
  const hex = (letter: string): string => prefix + letter.charCodeAt(0).toString(16)
  return [...word].map((letter) => `(?:${letter}|${hex(letter)}|${hex(letter.toUpperCase())})`).join('')
}
