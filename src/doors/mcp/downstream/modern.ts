/** The client's side of 2026-07-28: no sessions, and every request says who is asking. */
import type { IncomingHttpHeaders } from 'node:http'
import type { Client } from '../call.js'
import { readCapabilities } from '../capabilities.js'
import { describe } from '../gather.js'
import type { Methods } from '../methods.js'
import { decodeHeader, mirroredValues } from '../mirrored-headers.js'
import {
  ERROR,
  errorReply,
  LEGACY_VERSIONS,
  LOG_LEVELS,
  META,
  MODERN_VERSION,
  notificationText,
  type Reply,
  replyText,
  unknownLevel,
} from '../protocol.js'
import { type Fields, fieldsFrom, fieldsOf, itemsOf, objectText, stringOf } from '../raw-json.js'
import { LIST_CHANGES } from '../upstream/catalogue.js'
import type { View } from '../view.js'
import { type Feeds, Followed } from './feed.js'
import type { Request } from './message.js'
import { Continuations, ModernExchange, sendModern } from './modern-exchange.js'
import type { Outlet } from './outlet.js'

const SUPPORTED_VERSIONS = [MODERN_VERSION, ...LEGACY_VERSIONS]
const MAX_URIS_PER_LISTEN = 100

export class ModernSide {
  private readonly continuations = new Continuations()

  constructor(
    private readonly methods: Methods,
    private readonly feeds: Feeds,
  ) {}

  async serve(view: View, request: Request, outlet: Outlet): Promise<void> {
    const flaw = flawIn(request, outlet.requestHeaders)
    if (flaw) return outlet.reply(replyText(request.id, flaw), 400)
    if (request.params.has('requestState')) {
      // A continuation draws nothing, and on another node a revocation may not have cut its call yet.
      const ended = await view.ended()
      if (ended === undefined) return this.continuations.resume(view, request, outlet)
      return sendModern(outlet, request, await view.refuse(request.method, ended))
    }

    const client: Client = {
      era: 'modern',
      version: MODERN_VERSION,
      capabilities: readCapabilities(request.meta.get(META.capabilities)),
      info: request.meta.get(META.clientInfo),
    }
    const exchange = new ModernExchange(view, client, request, outlet, this.continuations)
    if (request.method === 'subscriptions/listen') return this.listen(exchange, outlet)
    exchange.finish(
      await (request.method === 'server/discover' ? discover(view, client) : this.methods.answer(exchange)),
    )
  }

  private async listen(exchange: ModernExchange, outlet: Outlet): Promise<void> {
    const { view, client, request } = exchange
    const filter = fieldsOf(request.params.get('notifications'))
    const uris = new Set(itemsOf(filter.get('resourceSubscriptions')).flatMap((uri) => stringOf(uri) ?? []))
    if (uris.size > MAX_URIS_PER_LISTEN) {
      return exchange.finish(
        errorReply(ERROR.invalidParams, `A stream follows at most ${MAX_URIS_PER_LISTEN} resources.`),
      )
    }
    // The acknowledgement lists what was granted, so a resource that is refused is simply left out of it.
    const followed = new Followed()
    for (const uri of uris) await this.methods.follow(exchange, uri, followed)

    const lists = [...LIST_CHANGES.values()]
      .map((change) => change.filter)
      .filter((name) => filter.get(name) === 'true')
    const tag = objectText([[META.subscription, request.id]])
    const send = (method: string, params: Fields): void =>
      outlet.send(notificationText(method, objectText(new Map(params).set('_meta', tag))))
    let acknowledged = false
    const feed = this.feeds.open(view, outlet, {
      client,
      followed,
      ask: undefined,
      notify(method, params) {
        const wanted =
          method === 'notifications/resources/updated' || lists.includes(LIST_CHANGES.get(method)?.filter ?? '')
        if (acknowledged && wanted) send(method, params)
      },
      end: () => sendModern(outlet, request, { result: new Map([['_meta', tag]]) }),
    })
    await feed.attach()
    acknowledged = true
    const notifications = {
      ...Object.fromEntries(lists.map((name) => [name, true])),
      resourceSubscriptions: filter.has('resourceSubscriptions') ? followed.all : undefined,
    }
    send('notifications/subscriptions/acknowledged', fieldsFrom({ notifications }))
  }
}

async function discover(view: View, client: Client): Promise<Reply> {
  const description = await describe(view, client)
  if ('error' in description) return description
  const { capabilities, instructions, info } = description
  const result = fieldsFrom({ supportedVersions: SUPPORTED_VERSIONS, capabilities, instructions })
  return { result: result.set('_meta', objectText([[META.serverInfo, info]])) }
}

function flawIn({ method, params, meta }: Request, headers: IncomingHttpHeaders): Reply | undefined {
  const version = stringOf(meta.get(META.version))
  if (version === undefined || !meta.get(META.capabilities)?.startsWith('{')) {
    return errorReply(ERROR.invalidParams, `_meta needs ${META.version} and ${META.capabilities}.`)
  }
  const mirrored = mirroredValues(method, params)
  mirrored.push(['mcp-protocol-version', version])
  for (const [header, value] of mirrored) {
    const given = headers[header]
    if (typeof given !== 'string') return errorReply(ERROR.headerMismatch, `The header ${header} is missing.`)
    if (decodeHeader(given) !== value) {
      return errorReply(ERROR.headerMismatch, `The header ${header} differs from the body.`)
    }
  }
  if (version !== MODERN_VERSION) {
    const data = { supported: SUPPORTED_VERSIONS, requested: version }
    return errorReply(ERROR.unsupportedVersion, 'Unsupported protocol version', data)
  }
  const level = meta.get(META.logLevel)
  return level === undefined || LOG_LEVELS.includes(stringOf(level) ?? '') ? undefined : unknownLevel()
}
