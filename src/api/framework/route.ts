import { type Context, Hono } from 'hono'
import { z } from 'zod'
import type { Cancellation } from '../../async/cancellation.js'
import type { Role } from '../../auth/roles.js'
import type { Team } from '../../auth/team.js'
import type { User } from '../../auth/users.js'
import { parseInput } from '../../config/issues.js'
import type { Services } from '../../gate/services.js'
import { JsonObject, plainJson, readJson } from '../../grants/json.js'
import { Refusal } from '../../grants/refusal.js'
import { headerPairs } from '../../http/headers.js'
import type { HonoBindings } from '../../http/server/hono.js'
import { renderRefusal } from '../../http/server/refusal-response.js'
import { DownstreamRequest } from '../../relay/downstream-request.js'
import { refusalForFault } from '../../store/faults.js'

/** The largest body that a route takes. The value is a round guess, far above any real request. */
const MAX_REQUEST_BYTES = 2 ** 20
/** Fields in a person's or an agent's own words. They go into the ledger, so any secret in them is redacted. */
const FREE_TEXT_FIELDS = ['agent', 'task', 'purpose', 'reason']

type Bindings = { Bindings: HonoBindings }

/**
 * How a route treats a user whose role is limited to some profiles.
 * - `refused`: the route concerns the whole gateway, so the user is refused. Choose this when in doubt.
 * - `grant`, `approval`: the route concerns only the one that `:id` names, whose profile is checked before the handler.
 * - `filtered`: the handler itself keeps to `caller.team`, in all that it reads and changes.
 * - `personal`: the route concerns only the caller.
 */
export type TeamRule = 'refused' | 'grant' | 'approval' | 'filtered' | 'personal'

/** A route's description, from which it is both checked and documented. */
export interface Route<Input extends z.ZodType = z.ZodType, Output extends z.ZodType = z.ZodType> {
  method: 'GET' | 'POST' | 'DELETE'
  /** A parameter is written `:id`. */
  path: string
  summary: string
  /** On the admin port, the roles besides `operator` that may call the route. */
  roles?: readonly Role[]
  /** On the admin port, how a team's limit applies. */
  teams?: TeamRule
  /** The JSON body of a POST, or else the query. A route without it ignores both. */
  input?: Input
  output: Output
  /** A smaller limit on the body than other routes have. */
  maxBytes?: number
  /** Set if the route answers 201 instead of 200. */
  creates?: boolean
}

/** What a handler is given, once the caller is authenticated and the input is valid. */
interface RouteCall<Principal, Input> {
  caller: Principal
  input: Input
  /** The `:id` in the path. */
  id: string
  context: Context<Bindings>
  /** Is cancelled when the client hangs up. */
  cancellation: Cancellation<Refusal>
}

/** A route without its method and path, and with the function that answers it. */
interface RouteDefinition<Principal, Input extends z.ZodType, Output extends z.ZodType>
  extends Omit<Route<Input, Output>, 'method' | 'path'> {
  handler(call: RouteCall<Principal, z.output<Input>>): Promise<z.input<Output> | Refusal | Response>
}

type RouteAdder<Principal, Declared extends keyof Route> = <Input extends z.ZodType, Output extends z.ZodType>(
  path: string,
  definition: RouteDefinition<Principal, Input, Output> & Required<Pick<Route, Declared>>,
) => void

/** A user, with the profiles on which they may use the route that they are calling. */
export interface AdminCaller extends User {
  team: Team
}

export type AdminApi = JsonApi<AdminCaller, 'teams'>

/**
 * A JSON API whose every route is authenticated, checked against its schema, and described by OpenAPI. `Declared` names
 * the optional fields that each of its routes must have.
 */
export class JsonApi<Principal, Declared extends keyof Route = never> {
  readonly app = new Hono<Bindings>()
  readonly routes: Route[] = []
  readonly get = this.adderFor('GET')
  readonly post = this.adderFor('POST')
  readonly delete = this.adderFor('DELETE')

  constructor(
    private readonly authenticate: (context: Context<Bindings>, route: Route) => Promise<Principal | Refusal>,
    private readonly services: Pick<Services, 'log' | 'redactor'>,
  ) {
    this.app.notFound(({ req }) => refusalResponse(new Refusal('not_found', `There is no ${req.method} ${req.path}.`)))
    this.app.onError((error) => refusalResponse(refusalForFault(error, services.log)))
  }

  private adderFor(method: Route['method']): RouteAdder<Principal, Declared> {
    return (path, definition) => this.add({ method, path, ...definition })
  }

  private add<Input extends z.ZodType, Output extends z.ZodType>(
    route: Route<Input, Output> & RouteDefinition<Principal, Input, Output>,
  ): void {
    this.routes.push(route)
    this.app.on(route.method, route.path, async (context) => {
      const beforeBody = await this.authenticate(context, route)
      if (beforeBody instanceof Refusal) return refusalResponse(beforeBody)
      const downstream = new DownstreamRequest(context.env.req, context.env.res)
      // A body can be held back for as long as its sender likes, so after a wait for it the token is checked again.
      const bodyHasArrived = route.method !== 'POST' || (downstream.req.body?.hasArrived ?? true)
      const given = route.method === 'POST' ? await this.readBody(downstream, route) : context.req.query()
      const caller = bodyHasArrived ? beforeBody : await this.authenticate(context, route)
      if (caller instanceof Refusal) return refusalResponse(caller)
      const input = given instanceof Refusal ? given : parseInput(route.input ?? nothing, given)
      if (input instanceof Refusal) return refusalResponse(input)
      const id = context.req.param('id') ?? ''
      // The input has passed the route's own schema, or else the route has none and its handler reads no input.
      const result = await route.handler({
        caller,
        input: input as z.output<Input>,
        id,
        context,
        cancellation: downstream.cancellation,
      })
      if (result instanceof Refusal) return refusalResponse(result)
      if (result instanceof Response) return result
      const headers = { 'content-type': 'application/json', 'cache-control': 'no-store' }
      return new Response(`${JSON.stringify(result)}\n`, { status: route.creates ? 201 : 200, headers })
    })
  }

  /** Reads the body as JSON whatever its content type, since `curl -d` labels every body as a form. */
  private async readBody(downstream: DownstreamRequest, { maxBytes = MAX_REQUEST_BYTES }: Route): Promise<unknown> {
    const body = await downstream.readBody(maxBytes)
    if (body instanceof Refusal) return body
    const json = body.length === 0 ? new JsonObject() : readJson(new TextDecoder().decode(body))
    if (json instanceof Refusal) return json
    if (json instanceof JsonObject) {
      for (const field of FREE_TEXT_FIELDS) {
        const words = json.get(field)
        if (typeof words === 'string') json.set(field, this.services.redactor.text(words))
      }
    }
    return plainJson(json)
  }
}

export function refusalResponse(refusal: Refusal): Response {
  const { status, headers, body } = renderRefusal(refusal)
  return new Response(body, { status, headers: headerPairs(headers) })
}

/** The schema of an empty input or output. */
export const nothing = z.object({})
