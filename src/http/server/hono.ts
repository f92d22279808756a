// Serves a Hono app on one of our ports.
import { getRequestListener } from '@hono/node-server'
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response'
import type { HttpRequest, HttpResponse, RequestHandler } from '../message.js'
import { NodeHttpResponse } from './node-message.js'

/** What a route returns after it has answered through `res` by itself. */
export function alreadySent(): Response {
  return RESPONSE_ALREADY_SENT
}

/** What a route finds in `context.env`. It reads the body from `req`, where the port's limits apply. */
export interface HonoBindings {
  req: HttpRequest
  res: HttpResponse
}

export function honoHandler(app: { fetch(request: Request, env: HonoBindings): unknown }): RequestHandler {
  return (req, res) => {
    if (!(res instanceof NodeHttpResponse)) throw new Error("Hono's adapter needs a response of Node's server")
    const { outgoing } = res
    // The proxy may have given the request another target than the one that Node parsed.
    outgoing.req.url = req.target
    const listener = getRequestListener((request) => app.fetch(request, { req, res }), { overrideGlobalObjects: false })
    return listener(outgoing.req, outgoing)
  }
}
