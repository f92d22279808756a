// A header can change what a call means (`Stripe-Account`, `X-Amz-Target`), so an approval binds all but those below.

/** Of the connection, the client or its login, which the grant stands for. */
const OF_THE_CLIENT = [
  'host|connection|keep-alive|te|expect|transfer-encoding|content-length|proxy-.*|via|forwarded',
  'x-forwarded-(for|port)|x-real-ip|user-agent|accept(-encoding|-language)?|sec-.*|x-stainless-.*',
  '(metegate-)?authorization|cookie|dpop|signature(-input)?',
]
/** Clients and proxies make these afresh for each attempt, so a call that is repeated unchanged would not match. */
const OF_THE_ATTEMPT = [
  '.*trace(parent|state|-id|-context)?|baggage|(x-)?b3(-.*)?|x-datadog-.*|newrelic',
  'x-envoy-.*|cf-ray|x-amz-cf-id|x-azure-ref|x-varnish|x-(request|queue)-start',
  '.*retry-(count|attempt)|x-goog-api-client',
  '.*(request|correlation|invocation)-?id|.*idempotency-(key|token)|.*telemetry|amz-sdk-request|(x-amz-|x-ms-)?date',
]
const UNBOUND = new RegExp(`^(${[...OF_THE_CLIENT, ...OF_THE_ATTEMPT].join('|')})$`)

/** Sorted by name, which is in lower case. `raw` is names and values in turns. */
export function boundHeaders(raw: readonly string[] = []): [string, string][] {
  const bound = new Map<string, string>()
  for (let index = 0; index < raw.length; index += 2) {
    const [name, value = ''] = [raw[index]?.toLowerCase() ?? '', raw[index + 1]]
    if (!UNBOUND.test(name)) bound.set(name, bound.has(name) ? `${bound.get(name)}, ${value}` : value)
  }
  return [...bound].sort(([a], [b]) => (a < b ? -1 : 1))
}
