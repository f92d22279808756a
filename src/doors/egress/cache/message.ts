import type { ResponseHandler } from '../../../http/client/upstream-call.js'
import { type HeaderList, headerIn } from '../../../http/headers.js'

export interface ResponseHead {
  status: number
  headers: HeaderList
}

export interface BufferedResponse extends ResponseHead {
  body: Buffer
}

/** Gives a whole response to a handler. The headers are copied, since the response is shared and a handler may add to them. */
export function deliver(handler: ResponseHandler, { status, headers, body }: BufferedResponse): void {
  handler.head(status, headers.slice())
  if (body.length > 0) handler.data(body, () => undefined)
  handler.end()
}

/** A field's lines as one value (RFC 9110 §5.3); empty when it is absent. */
export function field(headers: HeaderList, name: string): string {
  return headerIn(headers, name) ?? ''
}

/** The lower-case members of a comma-separated field. */
export function members(headers: HeaderList, name: string): string[] {
  const value = field(headers, name)
  if (value === '') return []
  const trimmed = value.split(',').map((member) => member.trim().toLowerCase())
  return trimmed.filter((member) => member !== '')
}

/** `text/html` for `Text/HTML; charset=utf-8`. */
export function mediaType(headers: HeaderList): string {
  const value = field(headers, 'content-type')
  const end = value.search(/[;,]/)
  return (end === -1 ? value : value.slice(0, end)).trim().toLowerCase()
}

export function isHtml(headers: HeaderList): boolean {
  const type = mediaType(headers)
  return type === 'text/html' || type === 'application/xhtml+xml'
}

/** The charset that a message's `Content-Type` names, if any. */
export function charsetOf(headers: HeaderList): string | undefined {
  return /charset\s*=\s*"?([\w:.-]+)/i.exec(field(headers, 'content-type'))?.[1]
}
