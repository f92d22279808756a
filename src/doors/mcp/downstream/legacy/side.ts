/** The client's side of 2025-03-26 to 2025-11-25: a handshake, then a session. */
import type { McpClientInfo } from '../../call.js'
import { describe } from '../../methods/fan-out.js'
import type { Methods } from '../../methods/methods.js'
import { readCapabilities } from '../../protocol/capabilities.js'
import {
  ERROR,
  errorReply,
  type JsonRpcReply,
  LATEST_LEGACY_VERSION,
  LEGACY_VERSIONS,
  LOG_LEVELS,
  notificationText,
  replyText,
  resultReply,
  unknownLevel,
} from '../../protocol/protocol.js'
import { fieldsFrom, objectText, type RawJsonObject, sizeOf, stringOf } from '../../protocol/raw-json.js'
import type { EndpointScope } from '../../scope.js'
import type { JsonRpcMessage, JsonRpcRequest } from '../message.js'
import type { NotificationStreams } from '../notification-stream.js'
import type { ResponseWriter } from '../response-writer.js'
import { LegacyRequest, LegacySession } from './session.js'
import { LegacySessions } from './session-table.js'

const UNINTRODUCED: McpClientInfo = { era: 'legacy', version: LATEST_LEGACY_VERSION, capabilities: {}, info: undefined }
const MAX_GREETING_BYTES = 16 * 2 ** 10
const MAX_FOLLOWED = 100

export class LegacySide {
  readonly sessions = new LegacySessions()

  constructor(
    private readonly methods: Methods,
    private readonly feeds: NotificationStreams,
  ) {}

  /** A request without a session, as someone with curl would send it, gets one that lasts for that request. */
  passing(scope: EndpointScope): LegacySession {
    return new LegacySession(UNINTRODUCED, scope.serverName)
  }

  async serve(
    scope: EndpointScope,
    session: LegacySession,
    request: JsonRpcRequest,
    writer: ResponseWriter,
  ): Promise<void> {
    if (request.method === 'initialize') {
      return writer.reply(replyText(request.id, await this.initialize(scope, request.params, writer)))
    }
    const exchange = new LegacyRequest(scope, session, request, writer)
    exchange.finish(await this.answer(exchange))
  }

  /** A notification, or the answer to a question. */
  take(session: LegacySession, { id = '', method, params, reply }: JsonRpcMessage): void {
    if (reply !== undefined) {
      session.asked.get(id)?.(reply)
    } else if (method === 'notifications/cancelled') {
      for (const exchange of session.running.all())
        if (exchange.request.id === params.get('requestId')) exchange.cancel()
    } else if (method === 'notifications/roots/list_changed') {
      for (const upstream of session.feed?.upstreams ?? []) upstream.rootsChanged()
    }
  }

  /** The session's one stream for what belongs to no request. A new one replaces the old. */
  async stream(scope: EndpointScope, session: LegacySession, writer: ResponseWriter): Promise<void> {
    const { tasks } = this.methods
    session.feed?.writer.end()
    session.feed = this.feeds.open(scope, writer, {
      client: session.client,
      followed: session.followed,
      notify(method, params, server) {
        const send = (): void => writer.send(notificationText(method, objectText(params)))
        if (method === 'notifications/tasks/status') {
          const task = tasks.find(scope.grant, server, stringOf(params.get('taskId')))
          void Promise.resolve(task?.countBytes(sizeOf(params))).then((counted) => counted && send())
        } else if (method !== 'notifications/message' || session.hears(stringOf(params.get('level')))) {
          send()
        }
      },
      ask: (questions, withdrawn) => session.ask(questions, withdrawn, writer),
      end: () => writer.end(),
    })
    writer.stream()
    await session.feed.attach()
  }

  private async initialize(scope: EndpointScope, params: RawJsonObject, writer: ResponseWriter): Promise<JsonRpcReply> {
    const wanted = stringOf(params.get('protocolVersion')) ?? ''
    const version = LEGACY_VERSIONS.includes(wanted) ? wanted : LATEST_LEGACY_VERSION
    const info = params.get('clientInfo')
    const capabilities = params.get('capabilities')
    if ((info?.length ?? 0) + (capabilities?.length ?? 0) > MAX_GREETING_BYTES) {
      const limit = `${MAX_GREETING_BYTES / 2 ** 10} KiB`
      return errorReply(ERROR.invalidParams, `clientInfo and capabilities may be at most ${limit} together.`)
    }
    // A slice would keep the whole request in memory for as long as the session lasts.
    const client = {
      era: 'legacy' as const,
      version,
      capabilities: readCapabilities(capabilities),
      info: structuredClone(info),
    }
    // A slow server can outlast the head of the response, so the id goes into it first.
    const id = this.sessions.newId(scope, client)
    writer.session = id
    const description = await describe(scope, client)
    if ('error' in description) return description

    this.sessions.open(scope, id, client)
    const { instructions } = description
    const result = fieldsFrom({ protocolVersion: version, capabilities: description.capabilities, instructions })
    return { result: result.set('serverInfo', description.info) }
  }

  private async answer(exchange: LegacyRequest): Promise<JsonRpcReply> {
    const { party: session, request } = exchange
    switch (request.method) {
      case 'ping':
        return resultReply()
      case 'logging/setLevel':
        return setLevel(session, stringOf(request.params.get('level')) ?? '')
      case 'resources/subscribe':
        if (session.followed.all.length >= MAX_FOLLOWED) {
          return errorReply(ERROR.invalidParams, `A session follows at most ${MAX_FOLLOWED} resources.`)
        }
        return this.methods.follow(exchange, stringOf(request.params.get('uri')), session.followed)
      case 'resources/unsubscribe':
        session.followed.delete(stringOf(request.params.get('uri')) ?? '')
        for (const upstream of session.feed?.upstreams ?? []) upstream.pruneSubscriptions()
        return resultReply()
      default:
        return this.methods.answer(exchange)
    }
  }
}

function setLevel(session: LegacySession, level: string): JsonRpcReply {
  if (!LOG_LEVELS.includes(level)) return unknownLevel()
  session.logLevel = level
  return resultReply()
}
