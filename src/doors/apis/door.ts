import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Dispatcher } from 'undici'
import type { Caller } from '../../gate/callers.js'
import type { Gate } from '../../gate/gate.js'
import type { Args } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { describe } from '../../http/describe.js'
import { Inbound } from '../../http/inbound.js'
import type { Pacer } from '../../http/pacer.js'
import { sendRefusal } from '../../http/problem.js'
import { Call } from './call.js'
import { type Api, Catalogue, destinationAt, named } from './catalogue.js'
import { checkForMarker } from './marked-writes.js'
import { tokenOf, withoutTokens } from './request.js'
import { HostSecrets } from './secrets.js'
import { SharedTokens } from './shared-tokens.js'

const ECHOING_METHOD = /^TRAC[EK]$/

/** HTTP APIs, with their credentials added on the way out and taken out on the way back. */
export class ApisDoor {
  private readonly catalogue: () => Catalogue

  constructor(
    private readonly gate: Gate,
    private readonly dispatcher: Dispatcher,
    private readonly pacer: Pacer,
  ) {
    const secrets = new HostSecrets(gate.core.redactor)
    const shared = new SharedTokens(gate.core, secrets)
    this.catalogue = gate.core.config.derive((config) => new Catalogue(config, secrets, dispatcher, shared))
  }

  /** `/api/NAME/...` on the gateway port. */
  async handle(req: IncomingMessage, res: ServerResponse): Promise<void> {
    const [, name = '', rest = ''] = /^\/api\/([^/?]*)(.*)$/s.exec(req.url ?? '') ?? []
    const attempted = { door: 'tools', method: req.method ?? '', target: name + rest } as const
    const identified = this.gate.identify(tokenOf(req))
    const caller = identified instanceof Promise ? await identified : identified
    if (caller instanceof Refusal) return sendRefusal(res, await this.gate.refuse(undefined, attempted, caller))
    const api = this.catalogue().named(name)
    if (api !== undefined) return this.call(caller, new Inbound(req, res), api, api.base + rest, false)
    const unknown = new Refusal('not_found', `There is no API named "${name}".`)
    sendRefusal(res, await this.gate.refuse(caller, attempted, unknown))
  }

  /** The API that a proxied request is for, if any. */
  find({ grant }: Caller, url: URL, target: string): Api | undefined {
    return this.catalogue().at(url, target, grant)
  }

  /** `sent` is the path and query at the API's origin. */
  async call(caller: Caller, inbound: Inbound, api: Api, sent: string, proxied = true): Promise<void> {
    const target = withoutTokens(sent.startsWith('/') ? sent : `/${sent}`)
    if (target instanceof Refusal) return this.refuse(caller, inbound, api, sent, target)
    const to = destinationAt(api, target)
    const described = to instanceof Refusal ? to : describe(inbound, to, api.classifier)
    const operation = described instanceof Promise ? await described : described
    if (operation instanceof Refusal) return this.refuse(caller, inbound, api, target, operation)
    if (ECHOING_METHOD.test(operation.method) || operation.overrides?.some((method) => ECHOING_METHOD.test(method))) {
      const echo = new Refusal('out_of_scope', 'TRACE would send the credentials back, and never passes.')
      return sendRefusal(inbound.res, await this.gate.refuse(caller, operation, echo))
    }
    const isRead = operation.class === 'read'
    if (!isRead && operation.args === undefined && inbound.small) operation.noted = await argsToNote(inbound)
    const { core } = this.gate
    const marked = isRead ? undefined : await checkForMarker(core.store, caller.grant, inbound, api, target)
    if (marked !== undefined) return sendRefusal(inbound.res, await this.gate.refuse(caller, operation, marked))
    const stay = this.pacer.enter(api.name, api.config, caller.grant)
    try {
      const call = new Call({ core, grant: caller.grant, api, target, inbound, proxied }, this.dispatcher, stay)
      const result = await this.gate.pass(caller, operation, call)
      if (result instanceof Refusal) sendRefusal(inbound.res, result)
    } finally {
      stay.leave()
    }
  }

  private async refuse(caller: Caller, { req, res }: Inbound, api: Api, target: string, why: Refusal): Promise<void> {
    sendRefusal(res, await this.gate.refuse(caller, { method: req.method ?? '', ...named(api, target) }, why))
  }
}

/** No rule has asked for this body, so one that we cannot parse is not refused; the ledger gets its size. */
async function argsToNote(inbound: Inbound): Promise<Args | undefined> {
  if (inbound.length === 0 || inbound.format === undefined) return undefined
  const args = await inbound.readArgs()
  if (!(args instanceof Refusal)) return args
  const body = await inbound.readBody()
  return body instanceof Refusal ? undefined : body
}
