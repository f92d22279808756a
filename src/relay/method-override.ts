// Web frameworks let a request name a method other than its own. These find every such name.
import { Refusal } from '../grants/refusal.js'
import { normalisePath } from '../grants/scope/path.js'
import { type HeaderList, headerIn } from '../http/headers.js'

/** Stands for a method that is named but cannot be made out. No rule knows it, so it is of the strictest class. */
const UNREADABLE = '?'
const MAX_FIELD_BYTES = 256
const MAX_PART_HEAD_BYTES = 16 * 1024

/** Some servers take an underscore in a header's name for a hyphen. */
const HEADER = /^x[-_](http[-_]method([-_]override)?|method[-_]override)$/i
/** PHP skips the spaces before a field's name, and reads a dot or a space in it as an underscore. */
const FIELD = /^ *[_. ]method([[\0].*)?$/is
const IN_FORM = new RegExp(spelled('method', '%'), 'i')
const IN_JSON = new RegExp(
  `(?<!\\\\)"${spelled('_method', '\\\\u00')}"(?:\\s{0,64}:\\s{0,64}"([^"]{0,32})")?(\\s*:\\s*[^\\s"]|\\s*[,\\]}])?`,
  'gi',
)
const IN_PART = /\bname\*\d|(\bname\*?\s*=|content-id:)[\s"']*([\w-]+'[\w-]*')?[_. ]method(?![\w-])/i
const BOUNDARY = /^(?:(?!boundary).)*;\s*boundary="?([^\s",;\\]+)(?!.*boundary[\s*\d]*=)/i
/** In any other, such as UTF-16, the origin would see other field names than we do. */
const OTHER_CHARSET = /charset\s*=(?!\s*"?(utf-?8|us-ascii|iso-?8859|latin|windows-125|shift|euc|gb|big5|koi))/i

/** Reads as much of `text` as it can judge. `rest` goes in front of what comes next. */
type FieldScanner = (text: string, last: boolean) => { values: string[]; rest: string }

export function overridesInHead(headers: HeaderList, query: string): string[] {
  const values = inFields(query)
  for (let index = 0; index < headers.length; index += 2) {
    if (HEADER.test(headers[index] ?? '')) values.push(headers[index + 1] ?? '')
  }
  return methodsIn(values)
}

/** Looks for `_method` in the body of a POST as it passes, keeping no more than one field's name and value. */
export class BodyScan {
  private rest = ''

  private constructor(private readonly read: FieldScanner) {}

  /** Undefined for a type in which no server looks. Rack takes a body that has no type for a form. */
  static of(headers: HeaderList): BodyScan | Refusal | undefined {
    const type = headerIn(headers, 'content-type') ?? ''
    const coding = headerIn(headers, 'content-encoding') ?? 'identity'
    if (type === '') return new BodyScan(readForm)
    if (!isForm(type)) return /[/+]json/i.test(type) ? new BodyScan(readJson) : undefined
    if (coding !== 'identity' || OTHER_CHARSET.test(type)) {
      const detail = 'The fields of a compressed form, or of one in this charset, cannot be checked.'
      return new Refusal('ambiguous_request', `${detail} If the body is not a form, set Content-Type.`)
    }
    if (!/^multipart/i.test(type)) return new BodyScan(readForm)
    const boundary = BOUNDARY.exec(type)?.[1]
    if (boundary === undefined) return new Refusal('ambiguous_request', 'A multipart body needs exactly one boundary.')
    return new BodyScan((text, last) => readParts(text, last, `--${boundary}`))
  }

  /** The methods whose naming this chunk completes. */
  next(chunk: Buffer, last: boolean): string[] {
    const { values, rest } = this.read(this.rest + chunk.toString('latin1'), last)
    this.rest = rest
    return methodsIn(values)
  }
}

export function isForm(type = ''): boolean {
  return /^(application\/x-www-form-urlencoded|multipart\/)/i.test(type)
}

function readForm(text: string, last: boolean): ReturnType<FieldScanner> {
  const end = last ? text.length : Math.max(text.lastIndexOf('&'), text.lastIndexOf(';')) + 1
  const open = text.slice(end).replace(/^(?:[+ ]|%20)+/, ' ')
  const equals = open.indexOf('=')
  const rest = equals === -1 ? clipped(open) : clipped(open.slice(0, equals)) + clipped(open.slice(equals))
  return { values: inFields(text.slice(0, end)), rest }
}

function clipped(text: string): string {
  return text.length > MAX_FIELD_BYTES ? text.slice(0, MAX_FIELD_BYTES) + UNREADABLE : text
}

function inFields(fields: string): string[] {
  if (fields === '' || !IN_FORM.test(fields)) return []
  const named = [...new URLSearchParams(fields.replaceAll(';', '&'))].filter(([key]) => FIELD.test(key))
  return named.map(([, value]) => value)
}

/** Laravel looks in JSON too. Only a member whose value is text counts, at whatever depth. */
function readJson(text: string, last: boolean): ReturnType<FieldScanner> {
  const values: string[] = []
  for (const { 1: value, 2: other, index } of text.matchAll(IN_JSON)) {
    if (value !== undefined) values.push(value.includes('\\') ? UNREADABLE : value)
    else if (other === undefined && (last || text.length - index >= MAX_FIELD_BYTES)) values.push(UNREADABLE)
  }
  const from = Math.max(0, text.length - MAX_FIELD_BYTES)
  return { values, rest: text.slice(text[from] === '"' ? from + 1 : from) }
}

function readParts(text: string, last: boolean, delimiter: string): ReturnType<FieldScanner> {
  const values: string[] = []
  for (let at = text.indexOf(delimiter); at !== -1; at = text.indexOf(delimiter, at + 1)) {
    if (/\w/.test(text.charAt(at + delimiter.length))) continue
    const part = text.slice(at, at + MAX_PART_HEAD_BYTES)
    const value = methodOfPart(part, delimiter)
    const isOpen = value === undefined && part.length < MAX_PART_HEAD_BYTES
    if (isOpen && !last) return { values, rest: part }
    // The delimiter that closes the body has no head after it.
    if (isOpen && !namesMethod(part)) break
    values.push(value ?? UNREADABLE)
    if (values.at(-1) === UNREADABLE) break
  }
  return { values, rest: text.slice(1 - delimiter.length) }
}

/** Empty if the part is some other field; undefined if there is too little of it to tell. */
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
  return IN_PART.test(normalisePath(head.replaceAll('\\', '')))
}

function methodsIn(values: string[]): string[] {
  if (values.length === 0) return values
  const names = values.flatMap((value) => value.split(',').map((name) => name.trim().toUpperCase()))
  return [...new Set(names)].filter((name) => name !== '')
}

/** A pattern for a word in which any letter, in either case, may be written as `prefix` and two hex digits. */
function spelled(word: string, prefix: string): string {
  const hex = (letter: string): string => prefix + letter.charCodeAt(0).toString(16)
  return [...word].map((letter) => `(?:${letter}|${hex(letter)}|${hex(letter.toUpperCase())})`).join('')
}
