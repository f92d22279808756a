/** The client's side of 2025-03-26 to 2025-11-25: a handshake, then a session. */
import type { Client } from '../call.js'
import { readCapabilities } from '../capabilities.js'
import { describe } from '../gather.js'
import type { Methods } from '../methods.js'
import {
  ERROR,
  errorReply,
  LATEST_LEGACY_VERSION,
  LEGACY_VERSIONS,
  LOG_LEVELS,
  notificationText,
  type Reply,
  replyText,
  resultReply,
  unknownLevel,
} from '../protocol.js'
import { type Fields, fieldsFrom, objectText, sizeOf, stringOf } from '../raw-json.js'
import type { View } from '../view.js'
import type { Feeds } from './feed.js'
import type { Message, Request } from './message.js'
import type { Outlet } from './outlet.js'
import { LegacyExchange, Session } from './session.js'
import { Sessions } from './sessions.js'

const UNINTRODUCED: Client = { era: 'legacy', version: LATEST_LEGACY_VERSION, capabilities: {}, info: undefined }
const MAX_GREETING_BYTES = 16 * 2 ** 10
const MAX_FOLLOWED = 100

export class LegacySide {
  readonly sessions = new Sessions()

  constructor(
    private readonly methods: Methods,
    private readonly feeds: Feeds,
  ) {}

  /** A request without a session, as someone with curl would send it, gets one that lasts for that request. */
  passing(view: View): Session {
    return new Session(UNINTRODUCED, view.only)
  }

  async serve(view: View, session: Session, request: Request, outlet: Outlet): Promise<void> {
    if (request.method === 'initialize') {
      return outlet.reply(replyText(request.id, await this.initialize(view, request.params, outlet)))
    }
    const exchange = new LegacyExchange(view, session, request, outlet)
    exchange.finish(await this.answer(exchange))
  }

  /** A notification, or the answer to a question. */
  take(session: Session, { id = '', method, params, reply }: Message): void {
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
  async stream(view: View, session: Session, outlet: Outlet): Promise<void> {
    const { tasks } = this.methods
    session.feed?.outlet.end()
    session.feed = this.feeds.open(view, outlet, {
      client: session.client,
      followed: session.followed,
      notify(method, params, server) {
        const send = (): void => outlet.send(notificationText(method, objectText(params)))
        if (method === 'notifications/tasks/status') {
          const task = tasks.find(view.grant, server, stringOf(params.get('taskId')))
          void Promise.resolve(task?.take(sizeOf(params))).then((counted) => counted && send())
        } else if (method !== 'notifications/message' || session.hears(stringOf(params.get('level')))) {
          send()
        }
      },
      ask: (questions, withdrawn) => session.ask(questions, withdrawn, outlet),
      end: () => outlet.end(),
    })
    outlet.stream()
    await session.feed.attach()
  }

  private async initialize(view: View, params: Fields, outlet: Outlet): Promise<Reply> {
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
    const id = this.sessions.newId(view, client)
    outlet.session = id
    const description = await describe(view, client)
    if ('error' in description) return description

    this.sessions.open(view, id, client)
    const { instructions } = description
    const result = fieldsFrom({ protocolVersion: version, capabilities: description.capabilities, instructions })
    return { result: result.set('serverInfo', description.info) }
  }

  private answer(exchange: LegacyExchange): Reply | Promise<Reply> {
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

function setLevel(session: Session, level: string): Reply {
  if (!LOG_LEVELS.includes(level)) return unknownLevel()
  session.logLevel = level
  return resultReply()
}
