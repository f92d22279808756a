import type { ResponseHandler } from '../../../http/client/upstream-call.js'
import type { HeaderList } from '../../../http/headers.js'

/** Header fields by lower-case name, which is how the cache reads them. The relay takes them as a list. */
export type HeaderMap = Record<string, string | string[] | undefined>

export interface ResponseHead {
  status: number
  headers: HeaderMap
}

export interface BufferedResponse extends ResponseHead {
  body: Buffer
}

/** A whole reply, in the form in which it is sent. */
export interface CachedResponse {
  status: number
  headers: HeaderList
  body: Buffer
}

/** Gives a whole response to a handler. The headers are copied, since the response is shared and a handler may add to them. */
export function deliver(handler: ResponseHandler, { status, headers, body }: CachedResponse): void {
  handler.head(status, headers.slice())
  if (body.length > 0) handler.data(body, () => undefined)
  handler.end()
}

export function fieldsOf(list: HeaderList, drop?: (name: string, value: string) => boolean): HeaderMap {
  const fields: HeaderMap = {}
  for (let index = 0; index < list.length; index += 2) {
    const name = list[index] ?? ''
    const value = list[index + 1] ?? ''
    if (name === '__proto__' || drop?.(name, value)) continue
    fields[name] = Object.hasOwn(fields, name) ? [fields[name] ?? [], value].flat() : value
  }
  return fields
}

export function listOf(fields: HeaderMap): HeaderList {
  const list: HeaderList = []
  for (const name in fields) {
    const value = fields[name]
    if (typeof value === 'string') list.push(name, value)
    else for (const line of value ?? []) list.push(name, line)
  }
  return list
}

/** A field's lines as one value (RFC 9110 §5.3); empty when it is absent. */
export function field(headers: HeaderMap, name: string): string {
  const value = headers[name]
  if (typeof value === 'string') return value
  // A name that an origin chose, such as `constructor`, may find something on the prototype.
  return Array.isArray(value) ? value.join(', ') : ''
}

/** The lower-case members of a comma-separated field. */
export function members(headers: HeaderMap, name: string): string[] {
  const value = field(headers, name)
  if (value === '') return []
  const trimmed = value.split(',').map((member) => member.trim().toLowerCase())
  return trimmed.filter((member) => member !== '')
}

/** `text/html` for `Text/HTML; charset=utf-8`. */
export function mediaType(headers: HeaderMap): string {
  const value = field(headers, 'content-type')
  const end = value.search(/[;,]/)
  return (end === -1 ? value : value.slice(0, end)).trim().toLowerCase()
}

export function isHtml(headers: HeaderMap): boolean {
  const type = mediaType(headers)
  return type === 'text/html' || type === 'application/xhtml+xml'
}
