// W3C Trace Context. It is passed on to tools, APIs and the user's own site, and never to the web.

/** The fields have the same names as HTTP headers and in MCP's `_meta`. */
export const TRACE_FIELDS = ['traceparent', 'tracestate', 'baggage']

const TRACEPARENT = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}(-[\x21-\x7e]{0,100})?$/
/** Printable ASCII, up to the 8,192 bytes that W3C Baggage asks platforms to carry. */
const HEADER_VALUE = /^[\t\x20-\x7e]{1,8192}$/

/** The trace fields of a message that are valid as headers. There are none unless `traceparent` is valid. */
export function traceIn(read: (name: string) => unknown): [string, string][] {
  const parent = read('traceparent')
  if (typeof parent !== 'string' || !TRACEPARENT.test(parent)) return []
  return TRACE_FIELDS.flatMap((name): [string, string][] => {
    const value = read(name)
    return typeof value === 'string' && HEADER_VALUE.test(value) ? [[name, value]] : []
  })
}
