import type { Draw, Outcome } from '../../../gate/draw.js'
import type { ClientRequest } from '../downstream/client-request.js'
import { unavailable } from '../messages.js'
import { PerGrantCache } from '../per-grant-cache.js'
import { forbiddenQuestion } from '../protocol/capabilities.js'
import { bodyOf, ERROR, errorReply, type JsonRpcReply } from '../protocol/protocol.js'
import { fieldsFrom, fieldsOf, objectText, type RawJsonObject, sizeOf, stringOf } from '../protocol/raw-json.js'
import type { ServerSession } from '../upstream/session.js'

const DAY_MS = 24 * 3_600_000
const TASKS = { total: 10_000, perGrant: 256, ttlMs: DAY_MS }
/** A list is held until its last task has answered. This gives each of a grant's tasks 4 KiB for its status. */
const MAX_LIST_BYTES = 2 ** 20
const UNKNOWN: Outcome = { sent: 'maybe' }
const UNPAID =
  'The task has ended, or is past the bytes that the grant has left. Nothing more of it is passed. Do not retry.'

/** A task is its call going on: it keeps the draw, and so the slot, until its result is collected. */
export class Task {
  readonly outcome: Promise<Outcome>
  private readonly metered: boolean
  private settle: (outcome: Outcome) => void = () => undefined

  constructor(
    readonly id: string,
    readonly server: string,
    /** A restarted server may give the same id to someone else, so a task lasts no longer than its link. */
    readonly link: ServerSession,
    private readonly tellToCancel: () => void,
    /** Until it has ended. */
    private draw: Draw | undefined,
    ttlMs: number,
  ) {
    this.metered = draw?.remaining.remaining.bytes !== undefined
    const expiry = setTimeout(() => this.cancel(), ttlMs).unref()
    const unwatch = link.onClose(() => this.end(UNKNOWN))
    this.outcome = new Promise<Outcome>((resolve) => {
      this.settle = resolve
    }).finally(() => {
      clearTimeout(expiry)
      unwatch()
    })
  }

  /** Counts bytes against its draw. Once that is settled they cannot be, so they pass only if they have no limit. */
  countBytes(bytes: number): boolean | Promise<boolean> {
    return this.draw?.countBytes(bytes) ?? !this.metered
  }

  cancel(): void {
    if (this.draw !== undefined) this.tellToCancel()
    this.end(UNKNOWN)
  }

  end(outcome: Outcome): void {
    this.draw = undefined
    this.settle(outcome)
  }
}

/** Long-running tasks, each known only to the grant that began it. Asking after one draws no further call. */
export class Tasks {
  private readonly tasks = new PerGrantCache<Task>(TASKS, (task) => task.cancel())

  /** The task that a call's result announces, if it does. */
  adopt(
    { grant, client }: ClientRequest,
    server: string,
    link: ServerSession,
    result: RawJsonObject,
    draw: Draw,
  ): Task | undefined {
    if (result.get('resultType') !== '"task"' && !result.has('task')) return undefined
    const handle = result.has('task') ? fieldsOf(result.get('task')) : result
    const id = stringOf(handle.get('taskId'))
    if (id === undefined) return undefined
    const ttlMs = Math.min(Number(handle.get('ttlMs') ?? handle.get('ttl')) || DAY_MS, DAY_MS)
    const cancel = (): unknown => link.request('tasks/cancel', fieldsFrom({ taskId: id }), client)
    const task = new Task(id, server, link, cancel, draw, ttlMs)
    this.tasks.set(grant.id, `${grant.id} ${server} ${id}`, task)
    return task
  }

  find(grant: string, server: string, id: string | undefined): Task | undefined {
    return this.tasks.get(grant, `${grant} ${server} ${id}`)
  }

  async list(exchange: ClientRequest): Promise<JsonRpcReply> {
    let size = 0
    const asked = this.visible(exchange).map(async (task) => {
      const reply = await task.link.request('tasks/get', fieldsFrom({ taskId: task.id }), exchange.client)
      if (!('result' in reply)) return []
      const bytes = sizeOf(reply.result)
      if (size + bytes > MAX_LIST_BYTES) return []
      size += bytes
      return (await task.countBytes(bytes)) ? [objectText(reply.result)] : []
    })
    return { result: new Map([['tasks', `[${(await Promise.all(asked)).flat().join(',')}]`]]) }
  }

  async relay(exchange: ClientRequest): Promise<JsonRpcReply> {
    const { scope, client, request, meta, cancellation } = exchange
    const { method, params } = request
    const [task, twin] = this.visible(exchange).filter(({ id }) => id === stringOf(params.get('taskId')))
    if (task === undefined) return errorReply(ERROR.invalidParams, 'This grant has no task with that id.')
    if (twin !== undefined) return errorReply(ERROR.invalidParams, 'Two servers have used that id. Ask at /mcp/NAME.')
    if (!(await task.countBytes(sizeOf(params) + sizeOf(meta)))) return errorReply(ERROR.refused, UNPAID)

    exchange.meter = task
    const unwatch = scope.onEnd(() => cancellation.cancel())
    const reply = await task.link.call({ method, params, meta, recipient: exchange, cancellation }).finally(unwatch)
    if ('failure' in reply) return errorReply(ERROR.internal, unavailable(task.server, reply.failure))
    if (!(await exchange.count(sizeOf(bodyOf(reply)), task))) return errorReply(ERROR.refused, UNPAID)
    const outcome = outcomeOf(method, reply, client.era === 'modern')
    if (outcome !== undefined) task.end(outcome)
    return forbiddenQuestion(client, task.link.permitted, fieldsOf(bodyOf(reply).get('inputRequests'))) ?? reply
  }

  private visible({ scope, client, grant }: ClientRequest): Task[] {
    return this.tasks
      .of(grant.id)
      .filter(({ server }) => scope.serverName === undefined || scope.serverName === server)
      .filter(({ link }) => link.isOpen && link.serverInfo.era === client.era)
  }
}

/** How a task ended, if this reply is the last word on it. A legacy result comes apart from the status. */
function outcomeOf(method: string, reply: JsonRpcReply, resultInStatus: boolean): Outcome | undefined {
  if ('error' in reply) return method === 'tasks/result' ? { sent: 'yes', result: 'error' } : undefined
  const status = stringOf(reply.result.get('status'))
  if (method === 'tasks/cancel' || status === 'cancelled') return UNKNOWN
  if (status === 'failed' || reply.result.get('isError') === 'true') return { sent: 'yes', result: 'error' }
  return method === 'tasks/result' || (status === 'completed' && resultInStatus) ? { sent: 'yes' } : undefined
}
