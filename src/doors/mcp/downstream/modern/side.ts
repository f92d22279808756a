/** The client's side of 2026-07-28: no sessions, and every request says who is asking. */

import { type HeaderList, headerIn } from '../../../../http/headers.js'
import type { McpClientInfo } from '../../call.js'
import { describe } from '../../methods/fan-out.js'
import type { Methods } from '../../methods/methods.js'
import { readCapabilities } from '../../protocol/capabilities.js'
import { decodeHeader, mirroredValues } from '../../protocol/mirrored-headers.js'
import {
  ERROR,
  errorReply,
  type JsonRpcReply,
  LEGACY_VERSIONS,
  LOG_LEVELS,
  META,
  MODERN_VERSION,
  notificationText,
  replyText,
  unknownLevel,
} from '../../protocol/protocol.js'
import { fieldsFrom, fieldsOf, itemsOf, objectText, type RawJsonObject, stringOf } from '../../protocol/raw-json.js'
import type { EndpointScope } from '../../scope.js'
import { LIST_CHANGES } from '../../upstream/list-cache.js'
import type { JsonRpcRequest } from '../message.js'
import { Followed, type NotificationStreams } from '../notification-stream.js'
import type { ResponseWriter } from '../response-writer.js'
import { Continuations, ModernRequest, sendModern } from './request.js'

const SUPPORTED_VERSIONS = [MODERN_VERSION, ...LEGACY_VERSIONS]
const MAX_URIS_PER_LISTEN = 100

export class ModernSide {
  private readonly continuations = new Continuations()

  constructor(
    private readonly methods: Methods,
    private readonly feeds: NotificationStreams,
  ) {}

  async serve(scope: EndpointScope, request: JsonRpcRequest, writer: ResponseWriter): Promise<void> {
    const flaw = flawIn(request, writer.requestHeaders)
    if (flaw) return writer.reply(replyText(request.id, flaw), 400)
    if (request.params.has('requestState')) {
      // A continuation draws nothing, and on another node a revocation may not have cut its call yet.
      const ended = await scope.ended()
      if (ended === undefined) return this.continuations.resume(scope, request, writer)
      return sendModern(writer, request, await scope.refuse(request.method, ended))
    }

    const client: McpClientInfo = {
      era: 'modern',
      version: MODERN_VERSION,
      capabilities: readCapabilities(request.meta.get(META.capabilities)),
      info: request.meta.get(META.clientInfo),
    }
    const exchange = new ModernRequest(scope, client, request, writer, this.continuations)
    if (request.method === 'subscriptions/listen') return this.listen(exchange, writer)
    exchange.finish(
      await (request.method === 'server/discover' ? discover(scope, client) : this.methods.answer(exchange)),
    )
  }

  private async listen(exchange: ModernRequest, writer: ResponseWriter): Promise<void> {
    const { scope, client, request } = exchange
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
    const send = (method: string, params: RawJsonObject): void =>
      writer.send(notificationText(method, objectText(new Map(params).set('_meta', tag))))
    let acknowledged = false
    const feed = this.feeds.open(scope, writer, {
      client,
      followed,
      ask: undefined,
      notify(method, params) {
        const wanted =
          method === 'notifications/resources/updated' || lists.includes(LIST_CHANGES.get(method)?.filter ?? '')
        if (acknowledged && wanted) send(method, params)
      },
      end: () => sendModern(writer, request, { result: new Map([['_meta', tag]]) }),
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

async function discover(scope: EndpointScope, client: McpClientInfo): Promise<JsonRpcReply> {
  const description = await describe(scope, client)
  if ('error' in description) return description
  const { capabilities, instructions, info } = description
  const result = fieldsFrom({ supportedVersions: SUPPORTED_VERSIONS, capabilities, instructions })
  return { result: result.set('_meta', objectText([[META.serverInfo, info]])) }
}

function flawIn({ method, params, meta }: JsonRpcRequest, headers: HeaderList): JsonRpcReply | undefined {
  const version = stringOf(meta.get(META.version))
  if (version === undefined || !meta.get(META.capabilities)?.startsWith('{')) {
    return errorReply(ERROR.invalidParams, `_meta needs ${META.version} and ${META.capabilities}.`)
  }
  const mirrored = mirroredValues(method, params)
  mirrored.push(['mcp-protocol-version', version])
  for (const [header, value] of mirrored) {
    const given = headerIn(headers, header)
    if (given === undefined) return errorReply(ERROR.headerMismatch, `The header ${header} is missing.`)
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
