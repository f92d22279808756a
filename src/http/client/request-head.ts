import { USER_AGENT } from '../user-agent.js'
import { headerLine, isConnectionHeader, isToken, statedLength } from '../wire/writer.js'
import type { UpstreamRoute } from './route.js'
import type { UpstreamRequest } from './upstream-call.js'
import type { UpstreamProxy } from './upstream-proxy.js'

/** The methods for which a server expects a body, and so also the length of an empty one (RFC 9110 §8.6). */
const METHODS_WITH_BODY = ['POST', 'PUT', 'PATCH', 'QUERY', 'PROPFIND', 'PROPPATCH']
/** A space or a control character would end the request line early, and Latin-1 could turn a wide character into one. */
const TARGET = /^[\x21-\x7e\x80-\xff]+$/

export interface RequestHead {
  /** The request line, the headers and the empty line. */
  text: string
  /** The length of the body. It is undefined if the body goes in chunks. */
  length: number | undefined
  /** Whether the connection may carry another request afterwards, if the response allows that too. */
  allowsReuse: boolean
  /** The proxy that is asked to forward the request, and that may answer in the server's place. */
  proxy: UpstreamProxy | undefined
}

/** Makes the head of a request, and chooses the framing of its body. Throws if any part could break out of its line. */
export function formatRequestHead(request: UpstreamRequest, route: UpstreamRoute): RequestHead {
  const { method, path, headers, body, webSocket } = request
  if (!isToken(method) || !TARGET.test(path)) throw new TypeError('the method or the path has an invalid character')
  let lines = ''
  let hostLine = route.hostLine
  let length: number | undefined
  let needsUserAgent = !request.isRelayed
  for (let index = 0; index < headers.length; index += 2) {
    const name = headers[index] ?? ''
    const value = headers[index + 1] ?? ''
    const lowerName = name.toLowerCase()
    if (lowerName === 'host') hostLine = headerLine('host', value)
    else if (lowerName === 'content-length') length = statedLength(value)
    else if (!isConnectionHeader(lowerName) && lowerName !== 'upgrade') lines += headerLine(name, value)
    needsUserAgent &&= lowerName !== 'user-agent'
  }
  if (needsUserAgent) lines += headerLine('user-agent', USER_AGENT)

  if (body === null) length = 0
  else if (Buffer.isBuffer(body)) length = body.length
  const expectsBody = method !== 'GET' && METHODS_WITH_BODY.includes(method)
  if (length === undefined) lines += 'transfer-encoding: chunked\r\n'
  else if (length > 0 || expectsBody) lines += `content-length: ${length}\r\n`

  // Some servers send a body after a `HEAD`, or take an unexpected body for the next request. Either would leave bytes
  // on the connection that the next caller took for its own response.
  const allowsReuse = !webSocket && method !== 'HEAD' && (length === 0 || expectsBody)
  const connectionLines = webSocket ? 'connection: upgrade\r\nupgrade: websocket\r\n' : 'connection: keep-alive\r\n'
  // A proxy is asked for the whole URL, unless the connection is a tunnel through it.
  const proxy = webSocket ? undefined : route.forwardProxy
  // Joined to the origin, any other start of a path could change the host.
  if (proxy !== undefined && !path.startsWith('/')) throw new TypeError('the path does not start with a slash')
  const target = proxy === undefined ? path : route.origin + path
  const proxyLine = proxy?.authorizationLine ?? ''
  const text = `${method} ${target} HTTP/1.1\r\n${hostLine}${connectionLines}${proxyLine}${lines}\r\n`
  return { text, length, allowsReuse, proxy }
}
