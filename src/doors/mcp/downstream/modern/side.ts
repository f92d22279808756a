import { type HeaderList, headerIn } from '../../../../http/headers.js'
import type { EndpointView } from '../../endpoint-view.js'
import { describeEndpoint } from '../../methods/fan-out.js'
import type { McpMethods } from '../../methods/methods.js'
import { type McpClientInfo, readCapabilities } from '../../protocol/capabilities.js'
import { ERROR, errorReply, type JsonRpcReply, notificationText, replyText } from '../../protocol/json-rpc.js'
import { decodeHeader, mirroredValues } from '../../protocol/mirrored-headers.js'
import { checkLogLevel, LEGACY_VERSIONS, LIST_CHANGES, META, MODERN_VERSION } from '../../protocol/protocol.js'
import { fieldsFrom, fieldsOf, itemsOf, objectText, type RawJsonObject, stringOf } from '../../protocol/raw-json.js'
import type { JsonRpcRequest } from '../message.js'
import { MAX_SUBSCRIPTIONS, type NotificationStreams, SubscribedUris } from '../notification-stream.js'
import type { ResponseWriter } from '../response-writer.js'
import { ModernRequest, ParkedRequests, sendModern } from './request.js'

const SUPPORTED_VERSIONS = [MODERN_VERSION, ...LEGACY_VERSIONS]

/** Serves the clients of 2026-07-28, which have no sessions: every request describes its client. */
export class ModernSide {
  private readonly parkedRequests = new ParkedRequests()

  constructor(
    private readonly methods: McpMethods,
    private readonly streams: NotificationStreams,
  ) {}

  async serve(view: EndpointView, message: JsonRpcRequest, writer: ResponseWriter): Promise<void> {
    const error = checkRequest(message, writer.requestHeaders)
    if (error) return writer.reply(replyText(message.id, error), 400)
    if (message.params.has('requestState')) {
      // A repeated request does not pass the gate, and a revocation on another node may not have aborted its call yet.
      const ended = await view.checkGrant()
      if (ended === undefined) return this.parkedRequests.resume(view, message, writer)
      return sendModern(writer, message, await view.refuse(message.method, ended))
    }

    const client: McpClientInfo = {
      era: 'modern',
      version: MODERN_VERSION,
      capabilities: readCapabilities(message.meta.get(META.capabilities)),
      info: message.meta.get(META.clientInfo),
    }
    const request = new ModernRequest(view, client, message, writer, this.parkedRequests)
    if (message.method === 'subscriptions/listen') return this.listen(request, writer)
    const reply = message.method === 'server/discover' ? discover(view, client) : this.methods.handle(request)
    request.finish(await reply)
  }

  /** Handles `subscriptions/listen`, whose response is the client's notification stream. */
  private async listen(request: ModernRequest, writer: ResponseWriter): Promise<void> {
    const { view, client, message } = request
    const filter = fieldsOf(message.params.get('notifications'))
    const uris = new Set(itemsOf(filter.get('resourceSubscriptions')).flatMap((uri) => stringOf(uri) ?? []))
    if (uris.size > MAX_SUBSCRIPTIONS) {
      return request.finish(errorReply(ERROR.invalidParams, `A stream follows at most ${MAX_SUBSCRIPTIONS} resources.`))
    }
    // The acknowledgement lists what was granted, so a resource that is refused is simply left out of it.
    const subscribed = new SubscribedUris()
    for (const uri of uris) await this.methods.subscribe(request, uri, subscribed)

    const listFilters = [...LIST_CHANGES.values()]
      .map((change) => change.filter)
      .filter((name) => filter.get(name) === 'true')
    const subscriptionMeta = objectText([[META.subscription, message.id]])
    const send = (method: string, params: RawJsonObject): void =>
      writer.send(notificationText(method, new Map(params).set('_meta', subscriptionMeta)))
    let acknowledged = false
    const stream = this.streams.open(view, writer, {
      client,
      subscribed,
      notify(method, params) {
        const isWanted =
          method === 'notifications/resources/updated' || listFilters.includes(LIST_CHANGES.get(method)?.filter ?? '')
        if (acknowledged && isWanted) send(method, params)
      },
      end: () => sendModern(writer, message, { result: new Map([['_meta', subscriptionMeta]]) }),
    })
    await stream.attach()
    acknowledged = true
    const notifications = {
      ...Object.fromEntries(listFilters.map((name) => [name, true])),
      resourceSubscriptions: filter.has('resourceSubscriptions') ? subscribed.all : undefined,
    }
    send('notifications/subscriptions/acknowledged', fieldsFrom({ notifications }))
  }
}

async function discover(view: EndpointView, client: McpClientInfo): Promise<JsonRpcReply> {
  const description = await describeEndpoint(view, client)
  if ('error' in description) return description
  const { capabilities, instructions, info } = description
  const result = fieldsFrom({ supportedVersions: SUPPORTED_VERSIONS, capabilities, instructions })
  return { result: result.set('_meta', objectText([[META.serverInfo, info]])) }
}

/** Returns an error if a request lacks what 2026-07-28 requires, or if its headers do not mirror its body. */
function checkRequest({ method, params, meta }: JsonRpcRequest, headers: HeaderList): JsonRpcReply | undefined {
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
  return level === undefined ? undefined : checkLogLevel(stringOf(level))
}
