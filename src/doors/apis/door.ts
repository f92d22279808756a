import type { Caller } from '../../gate/authenticate.js'
import type { ServicesWith } from '../../gate/open.js'
import type { Args } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { ApiPermit } from '../../hosts/pace/api-permit.js'
import type { HostStates } from '../../hosts/states.js'
import type { HttpRequest, HttpResponse } from '../../http/message.js'
import { sendRefusal } from '../../http/server/refusal-response.js'
import { describe } from '../../relay/describe.js'
import { DownstreamRequest } from '../../relay/downstream-request.js'
import { HostSecrets } from '../../relay/redact/host-secrets.js'
import { checkForMarker } from '../../relay/redact/marked-writes.js'
import { ApiForwarder } from './forwarder.js'
import { ApiRegistry, destinationAt, ledgerNameOf, type UpstreamApi } from './registry.js'
import { headersFor, tokenOf, withoutTokens } from './request-headers.js'
import { SharedTokens } from './shared-tokens.js'

const ECHOING_METHOD = /^TRAC[EK]$/

/** HTTP APIs, with their credentials added on the way out and taken out on the way back. */
export class ApisDoor {
  private readonly registry: () => ApiRegistry

  constructor(
    private readonly services: ServicesWith<'gate'>,
    private readonly hostStates: HostStates,
  ) {
    const secrets = new HostSecrets(services.redactor)
    const shared = new SharedTokens(services, secrets)
    this.registry = services.config.derive((config) => new ApiRegistry(config, secrets, shared))
  }

  /** `/api/NAME/...` on the gateway port. */
  async handle(req: HttpRequest, res: HttpResponse): Promise<void> {
    const [, name = '', rest = ''] = /^\/api\/([^/?]*)(.*)$/s.exec(req.target) ?? []
    const attempted = { door: 'tools', method: req.method, target: name + rest } as const
    const caller = await this.services.gate.identify(tokenOf(req))
    if (caller instanceof Refusal)
      return sendRefusal(res, await this.services.gate.refuse(undefined, attempted, caller))
    const api = this.registry().named(name)
    if (api !== undefined) return this.call(caller, new DownstreamRequest(req, res), api, api.base + rest, false)
    const unknown = new Refusal('not_found', `There is no API named "${name}".`)
    sendRefusal(res, await this.services.gate.refuse(caller, attempted, unknown))
  }

  /** The API that a proxied request is for, if any. */
  find({ grant }: Caller, url: URL, target: string): UpstreamApi | undefined {
    return this.registry().at(url, target, grant)
  }

  /** `sent` is the path and query at the API's origin. */
  async call(
    caller: Caller,
    downstream: DownstreamRequest,
    api: UpstreamApi,
    sent: string,
    proxied = true,
  ): Promise<void> {
    const target = withoutTokens(sent.startsWith('/') ? sent : `/${sent}`)
    if (target instanceof Refusal) return this.refuse(caller, downstream, api, sent, target)
    const to = destinationAt(api, target)
    const operation = to instanceof Refusal ? to : await describe(downstream, to, api.classifier)
    if (operation instanceof Refusal) return this.refuse(caller, downstream, api, target, operation)
    if (ECHOING_METHOD.test(operation.method) || operation.overrides?.some((method) => ECHOING_METHOD.test(method))) {
      const echo = new Refusal('out_of_scope', 'TRACE would send the credentials back, and never passes.')
      return sendRefusal(downstream.res, await this.services.gate.refuse(caller, operation, echo))
    }
    const isRead = operation.class === 'read'
    if (!isRead && operation.args === undefined && downstream.small) operation.ledgerArgs = await argsToNote(downstream)
    const { services } = this
    const headers = headersFor(api, downstream.req)
    const marked = isRead
      ? undefined
      : await checkForMarker(services.store, caller.grant, downstream, api, [target, ...headers])
    if (marked !== undefined)
      return sendRefusal(downstream.res, await this.services.gate.refuse(caller, operation, marked))
    const permit = new ApiPermit(this.hostStates, api.name, api.config, caller.grant)
    try {
      const call = new ApiForwarder(
        { services, grant: caller.grant, api, target, headers, downstream, proxied },
        permit,
      )
      const result = await this.services.gate.pass(caller, operation, call)
      if (result instanceof Refusal) sendRefusal(downstream.res, result)
    } finally {
      permit.leave()
    }
  }

  private async refuse(
    caller: Caller,
    { req, res }: DownstreamRequest,
    api: UpstreamApi,
    target: string,
    why: Refusal,
  ): Promise<void> {
    sendRefusal(res, await this.services.gate.refuse(caller, { method: req.method, ...ledgerNameOf(api, target) }, why))
  }
}

/** No rule has asked for this body, so one that we cannot parse is not refused; the ledger gets its size. */
async function argsToNote(downstream: DownstreamRequest): Promise<Args | undefined> {
  if (downstream.length === 0 || downstream.format === undefined) return undefined
  const args = await downstream.readArgs()
  if (!(args instanceof Refusal)) return args
  const body = await downstream.readBody()
  return body instanceof Refusal ? undefined : body
}
