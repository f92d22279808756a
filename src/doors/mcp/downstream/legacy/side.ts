import type { EndpointView } from '../../endpoint-view.js'
import { describeEndpoint } from '../../methods/fan-out.js'
import type { McpMethods } from '../../methods/methods.js'
import { type McpClientInfo, readCapabilities } from '../../protocol/capabilities.js'
import {
  ERROR,
  errorReply,
  type JsonRpcReply,
  notificationText,
  replyText,
  resultReply,
} from '../../protocol/json-rpc.js'
import { checkLogLevel, LATEST_LEGACY_VERSION, LEGACY_VERSIONS, wantsLog } from '../../protocol/protocol.js'
import { fieldsFrom, type RawJsonObject, sizeOf, stringOf } from '../../protocol/raw-json.js'
import type { JsonRpcMessage, JsonRpcRequest } from '../message.js'
import { MAX_SUBSCRIPTIONS, type NotificationStreams } from '../notification-stream.js'
import type { ResponseWriter } from '../response-writer.js'
import { LegacyRequest, type LegacySession } from './session.js'
import { LegacySessions } from './session-table.js'

/** Limits what one session keeps in memory of its handshake. It is a round guess. */
const MAX_CLIENT_INFO_BYTES = 16 * 2 ** 10

/** Serves the clients of revisions up to 2025-11-25, which make a handshake and then have a session. */
export class LegacySide {
  readonly sessions = new LegacySessions()

  constructor(
    private readonly methods: McpMethods,
    private readonly streams: NotificationStreams,
  ) {}

  async serve(
    view: EndpointView,
    session: LegacySession,
    message: JsonRpcRequest,
    writer: ResponseWriter,
  ): Promise<void> {
    if (message.method === 'initialize') {
      return writer.reply(replyText(message.id, await this.initialize(view, message.params, writer)))
    }
    const request = new LegacyRequest(view, session, message, writer)
    request.finish(await this.handle(request))
  }

  /** Handles a notification, or a response to an input request. Requests go to `serve` instead. */
  handleUnlessRequest(session: LegacySession, { id = '', method, params, reply }: JsonRpcMessage): void {
    if (reply !== undefined) {
      session.awaitedResponses.get(id)?.(reply)
    } else if (method === 'notifications/cancelled') {
      for (const request of session.running.all()) if (request.message.id === params.get('requestId')) request.cancel()
    } else if (method === 'notifications/roots/list_changed') {
      for (const instance of session.stream?.watchers.keys() ?? []) instance.notifyRootsChanged()
    }
  }

  /** Opens the session's notification stream. A session has only one, so any older stream is ended. */
  async openStream(view: EndpointView, session: LegacySession, writer: ResponseWriter): Promise<void> {
    const { tasks } = this.methods
    session.stream?.writer.end()
    session.stream = this.streams.open(view, writer, {
      client: session.client,
      subscribed: session.subscribed,
      notify(method, params, server) {
        const send = (): void => writer.send(notificationText(method, params))
        if (method === 'notifications/tasks/status') {
          const task = tasks.find(view.caller.grant.id, server, stringOf(params.get('taskId')))
          void Promise.resolve(task?.countBytes(sizeOf(params))).then((counted) => counted && send())
        } else if (
          method !== 'notifications/message' ||
          wantsLog('legacy', session.logLevel, stringOf(params.get('level')))
        ) {
          send()
        }
      },
      requestInput: (inputRequests, cancellation) => session.requestInput(inputRequests, cancellation, writer),
      end: () => writer.end(),
    })
    writer.startStream()
    await session.stream.attach()
  }

  private async initialize(view: EndpointView, params: RawJsonObject, writer: ResponseWriter): Promise<JsonRpcReply> {
    const requested = stringOf(params.get('protocolVersion')) ?? ''
    const version = LEGACY_VERSIONS.includes(requested) ? requested : LATEST_LEGACY_VERSION
    // The text is copied, because a slice would keep the whole request in memory for as long as the session lasts.
    const info = structuredClone(params.get('clientInfo'))
    const declared = params.get('capabilities')
    if ((info?.length ?? 0) + (declared?.length ?? 0) > MAX_CLIENT_INFO_BYTES) {
      const limit = `${MAX_CLIENT_INFO_BYTES / 2 ** 10} KiB`
      return errorReply(ERROR.invalidParams, `clientInfo and capabilities may be at most ${limit} together.`)
    }
    const client: McpClientInfo = { era: 'legacy', version, capabilities: readCapabilities(declared), info }
    // A keep-alive may send the response's head while a slow server starts, so the id must be set before that.
    writer.sessionId = this.sessions.newId(view, client)
    const description = await describeEndpoint(view, client)
    if ('error' in description) return description

    this.sessions.open(view, writer.sessionId, client)
    const { capabilities, instructions } = description
    const result = fieldsFrom({ protocolVersion: version, capabilities, instructions })
    return { result: result.set('serverInfo', description.info) }
  }

  /** Handles the methods that only the legacy era has, and passes the others on. */
  private async handle(request: LegacyRequest): Promise<JsonRpcReply> {
    const { session, message } = request
    switch (message.method) {
      case 'ping':
        return resultReply()
      case 'logging/setLevel': {
        const level = stringOf(message.params.get('level'))
        const error = checkLogLevel(level)
        if (error === undefined) session.logLevel = level
        return error ?? resultReply()
      }
      case 'resources/subscribe':
        if (session.subscribed.all.length >= MAX_SUBSCRIPTIONS) {
          return errorReply(ERROR.invalidParams, `A session follows at most ${MAX_SUBSCRIPTIONS} resources.`)
        }
        return this.methods.subscribe(request, stringOf(message.params.get('uri')), session.subscribed)
      case 'resources/unsubscribe':
        session.subscribed.delete(stringOf(message.params.get('uri')) ?? '')
        for (const instance of session.stream?.watchers.keys() ?? []) instance.pruneSubscriptions()
        return resultReply()
      default:
        return this.methods.handle(request)
    }
  }
}
