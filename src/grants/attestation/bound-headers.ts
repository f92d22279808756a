// A header can change what a call means (`Stripe-Account`, `X-Amz-Target`). So an approval is bound to all of a call's
// headers, except those listed here.

/** These describe the connection, the client or its login. The approval is bound to the grant instead. */
const CLIENT_HEADERS = [
  'host|connection|keep-alive|te|expect|transfer-encoding|content-length|proxy-.*|via|forwarded',
  'x-forwarded-(for|port)|x-real-ip|user-agent|accept(-encoding|-language)?|sec-.*|x-stainless-.*',
  '(metegate-)?authorization|cookie|dpop|signature(-input)?',
]
/** Clients and proxies make these afresh for each attempt, so a call that is repeated unchanged would not match. */
const PER_ATTEMPT_HEADERS = [
  '.*trace(parent|state|-id|-context)?|baggage|(x-)?b3(-.*)?|x-datadog-.*|newrelic',
  'x-envoy-.*|cf-ray|x-amz-cf-id|x-azure-ref|x-varnish|x-(request|queue)-start',
  '.*retry-(count|attempt)|x-goog-api-client',
  '.*(request|correlation|invocation)-?id|.*idempotency-(key|token)|.*telemetry|amz-sdk-request|(x-amz-|x-ms-)?date',
]
const UNBOUND = new RegExp(`^(${[...CLIENT_HEADERS, ...PER_ATTEMPT_HEADERS].join('|')})$`)

/** The headers that an approval is bound to, sorted by lower-case name. In `raw`, names and values alternate. */
export function boundHeaders(raw: readonly string[] = []): [string, string][] {
  const bound = new Map<string, string>()
  for (let index = 0; index < raw.length; index += 2) {
    const [name, value = ''] = [raw[index]?.toLowerCase() ?? '', raw[index + 1]]
    if (!UNBOUND.test(name)) bound.set(name, bound.has(name) ? `${bound.get(name)}, ${value}` : value)
  }
  return [...bound].sort(([a], [b]) => (a < b ? -1 : 1))
}
