// W3C Trace Context. It goes on to tools and to origins of our own, and never to the web.

/** The names are the same as HTTP headers and in MCP's `_meta`. */
export const TRACE_FIELDS = ['traceparent', 'tracestate', 'baggage']

const TRACEPARENT = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}(-[\x21-\x7e]{0,100})?$/
const HEADER_VALUE = /^[\t\x20-\x7e]{1,8192}$/

/** The trace fields of a message that are fit to be headers. None, unless `traceparent` is valid. */
export function traceIn(read: (name: string) => unknown): [string, string][] {
  const parent = read('traceparent')
  if (typeof parent !== 'string' || !TRACEPARENT.test(parent)) return []
  return TRACE_FIELDS.flatMap((name): [string, string][] => {
    const value = read(name)
    return typeof value === 'string' && HEADER_VALUE.test(value) ? [[name, value]] : []
  })
}
