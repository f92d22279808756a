import type { HttpBindings } from '@hono/node-server'
import { type Context, Hono } from 'hono'
import { z } from 'zod'
import type { Cancellation } from '../../async/cancellation.js'
import type { Role } from '../../auth/users.js'
import { parseInput } from '../../config/issues.js'
import { refusalForFault } from '../../gate/authenticate.js'
import type { Services } from '../../gate/services.js'
import { JsonObject, plainJson, readJson } from '../../grants/json.js'
import { Refusal } from '../../grants/refusal.js'
import { renderRefusal } from '../../http/server/refusal-response.js'
import { DownstreamRequest } from '../../relay/downstream-request.js'

const MAX_REQUEST_BYTES = 2 ** 20
/** Fields in a person's or an agent's own words. They go into the ledger, so they lose any secret pasted into them. */
const FREE_TEXT = ['agent', 'task', 'purpose', 'reason']

export type Bindings = { Bindings: HttpBindings }

/** A route as it is both served and described. */
export interface Route<Input extends z.ZodType = z.ZodType, Output extends z.ZodType = z.ZodType> {
  method: 'GET' | 'POST' | 'DELETE'
  /** With `:name` for a parameter. */
  path: string
  summary: string
  /** On the admin port, the roles besides `operator` that may call it. */
  roles?: readonly Role[]
  /** The JSON body of a POST; otherwise the query. */
  input: Input
  output: Output
  /** Of the body, if less than for other routes. */
  maxBytes?: number
  /** Answers 201. */
  creates?: boolean
}

export interface RouteCall<Who, Input> {
  who: Who
  input: Input
  /** The `:id` in the path. */
  id: string
  context: Context<Bindings>
  /** Is cancelled when the client hangs up. */
  cancellation: Cancellation<Refusal>
}

/** A JSON API whose every route is authenticated, checked against its schema, and described by OpenAPI. */
export class JsonApi<Who> {
  readonly app = new Hono<Bindings>()
  readonly routes: Route[] = []

  constructor(
    private readonly authenticate: (context: Context<Bindings>, route: Route) => Promise<Who | Refusal>,
    private readonly services: Pick<Services, 'log' | 'redactor'>,
  ) {
    this.app.notFound(({ req }) => refusalResponse(new Refusal('not_found', `There is no ${req.method} ${req.path}.`)))
    this.app.onError((error) => refusalResponse(refusalForFault(error, services.log)))
  }

  add<Input extends z.ZodType, Output extends z.ZodType>(
    route: Route<Input, Output>,
    handle: (call: RouteCall<Who, z.output<Input>>) => Promise<z.input<Output> | Refusal | Response>,
  ): void {
    this.routes.push(route)
    this.app.on(route.method, route.path, async (context) => {
      const known = await this.authenticate(context, route)
      if (known instanceof Refusal) return refusalResponse(known)
      const downstream = new DownstreamRequest(context.env.incoming, context.env.outgoing)
      // A body can be held back for as long as its sender likes, so after a wait for it the token is checked again.
      const arrived = route.method !== 'POST' || downstream.req.complete
      const given = route.method === 'POST' ? await this.readBody(downstream, route) : context.req.query()
      const who = arrived ? known : await this.authenticate(context, route)
      if (who instanceof Refusal) return refusalResponse(who)
      const input = given instanceof Refusal ? given : parseInput(route.input, given)
      if (input instanceof Refusal) return refusalResponse(input)
      const result = await handle({
        who,
        input,
        id: context.req.param('id') ?? '',
        context,
        cancellation: downstream.cancellation,
      })
      if (result instanceof Refusal) return refusalResponse(result)
      if (result instanceof Response) return result
      const headers = { 'content-type': 'application/json', 'cache-control': 'no-store' }
      return new Response(`${JSON.stringify(result)}\n`, { status: route.creates ? 201 : 200, headers })
    })
  }

  /** JSON whatever its label, since `curl -d` calls everything a form. */
  private async readBody(downstream: DownstreamRequest, { maxBytes = MAX_REQUEST_BYTES }: Route): Promise<unknown> {
    const body = await downstream.readBody(maxBytes)
    if (body instanceof Refusal) return body
    const json = body.length === 0 ? new JsonObject() : readJson(new TextDecoder().decode(body))
    if (json instanceof Refusal) return json
    if (json instanceof JsonObject) {
      for (const field of FREE_TEXT) {
        const words = json.get(field)
        if (typeof words === 'string') json.set(field, this.services.redactor.text(words))
      }
    }
    return plainJson(json)
  }
}

export function refusalResponse(refusal: Refusal): Response {
  const { status, headers, body } = renderRefusal(refusal)
  return new Response(body, { status, headers })
}

export const nothing = z.object({})
