import type { IncomingMessage, ServerResponse } from 'node:http'
import { Agent } from 'undici'
import type { ApiConfig } from '../../config/apis.js'
import type { Caller } from '../../gate/callers.js'
import type { Gate } from '../../gate/gate.js'
import { normalise, type Path, readPath } from '../../grants/path.js'
import { originOf } from '../../grants/pattern.js'
import { Refusal } from '../../grants/refusal.js'
import { Classifier } from '../../http/classing.js'
import { describe } from '../../http/describe.js'
import { bearerToken, endToEnd } from '../../http/headers.js'
import { Inbound } from '../../http/inbound.js'
import { sendRefusal } from '../../http/problem.js'
import { Relay } from '../../http/relay.js'
import { UPSTREAM_TIMEOUTS } from '../../http/transfer.js'

export interface Api {
  name: string
  url: URL
  /** The URL's path, without a final slash. */
  base: string
  classifier: Classifier
  headers: Record<string, string>
}

/** HTTP APIs, with their credentials added on the way out. */
export class ApisDoor {
  private readonly dispatcher = new Agent(UPSTREAM_TIMEOUTS)
  private readonly apis: () => Map<string, Api>

  constructor(private readonly gate: Gate) {
    this.apis = gate.core.config.derive(
      ({ apis }) => new Map([...apis].map(([name, api]) => [name, compile(name, api)])),
    )
  }

  /** `/api/NAME/...` on the gateway port. */
  async handle(req: IncomingMessage, res: ServerResponse): Promise<void> {
    const [, name = '', rest = ''] = /^\/api\/([^/?]*)(.*)$/s.exec(req.url ?? '') ?? []
    const attempted = { door: 'tools', method: req.method ?? '', target: name + rest } as const
    const caller = await this.gate.identify(bearerToken(req.headers.authorization))
    if (caller instanceof Refusal) return sendRefusal(res, await this.gate.refuse(undefined, attempted, caller))
    const api = this.apis().get(name)
    if (api !== undefined) return this.call(caller, new Inbound(req, res), api, api.base + rest)
    sendRefusal(
      res,
      await this.gate.refuse(caller, attempted, new Refusal('not_found', `There is no API named "${name}".`)),
    )
  }

  /** The API that a proxied request is for, if any: the one with the longest URL that it starts with. */
  find(url: URL, target: string): Api | undefined {
    const origin = JSON.stringify(originOf(url))
    const below = ({ base }: Api): boolean => target.startsWith(base) && /^([/?]|$)/.test(target.slice(base.length))
    const found = [...this.apis().values()].filter((api) => JSON.stringify(originOf(api.url)) === origin && below(api))
    return found.sort((a, b) => b.base.length - a.base.length)[0]
  }

  /** `target` is the path and query at the API's origin. */
  async call(caller: Caller, inbound: Inbound, api: Api, target: string): Promise<void> {
    const { req, res } = inbound
    const full = target.startsWith('/') ? target : `/${target}`
    const to = { door: 'tools', target: api.name + full.slice(api.base.length), host: api.url.host } as const
    const path = belowBase(full, api.base)
    const operation =
      path instanceof Refusal
        ? path
        : await describe(inbound, { ...to, address: { kind: 'apis', api: api.name, path } }, api.classifier)
    if (operation instanceof Refusal) {
      return sendRefusal(res, await this.gate.refuse(caller, { ...to, method: req.method ?? '' }, operation))
    }
    const headers = endToEnd(req.rawHeaders, (name) => name === 'authorization' || Object.hasOwn(api.headers, name))
    headers.push(...Object.entries(api.headers).flat())
    const relay = new Relay(inbound, { dispatcher: this.dispatcher, origin: api.url.origin, path: full, headers })
    const result = await this.gate.pass(caller, operation, relay)
    if (result instanceof Refusal) sendRefusal(res, result)
  }

  close(): Promise<void> {
    return this.dispatcher.destroy()
  }
}

function compile(name: string, api: ApiConfig): Api {
  const url = new URL(api.url)
  return { name, url, base: url.pathname.replace(/\/+$/, ''), classifier: new Classifier(api), headers: api.headers }
}

/** The path as seen from the API's URL. It is read whole first, or `..` could climb out of the API unnoticed. */
function belowBase(target: string, base: string): Path | Refusal {
  const path = readPath(target)
  if (path instanceof Refusal || base === '') return path
  const prefix = normalise(base)
  if (!path.readings.every((reading) => `${reading}/`.startsWith(`${prefix}/`))) {
    return new Refusal('out_of_scope', "The path can be read as leading out of the API's URL. Do not retry it.")
  }
  const readings = path.readings.map((reading) => reading.slice(prefix.length) || '/')
  return { raw: path.raw.slice(base.length) || '/', query: path.query, readings }
}
