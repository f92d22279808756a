/** Header fields by lower-case name, as Node and undici give them. */
export type Fields = Record<string, string | string[] | undefined>

export interface Head {
  status: number
  headers: Fields
}

export interface Reply extends Head {
  body: Buffer
}

/** A field's lines as one value (RFC 9110 §5.3); empty when it is absent. */
export function field(headers: Fields, name: string): string {
  const value = headers[name]
  if (typeof value === 'string') return value
  // A name that an origin chose, such as `constructor`, may find something on the prototype.
  return Array.isArray(value) ? value.join(', ') : ''
}

/** The lower-case members of a comma-separated field. */
export function members(headers: Fields, name: string): string[] {
  const value = field(headers, name)
  if (value === '') return []
  const trimmed = value.split(',').map((member) => member.trim().toLowerCase())
  return trimmed.filter((member) => member !== '')
}

/** `text/html` for `Text/HTML; charset=utf-8`. */
export function mediaType(headers: Fields): string {
  const value = field(headers, 'content-type')
  const end = value.search(/[;,]/)
  return (end === -1 ? value : value.slice(0, end)).trim().toLowerCase()
}

export function isHtml(headers: Fields): boolean {
  const type = mediaType(headers)
  return type === 'text/html' || type === 'application/xhtml+xml'
}
