import type { Draw, Outcome } from '../../../gate/draw.js'
import type { ClientRequest } from '../downstream/client-request.js'
import { aboutServer } from '../messages.js'
import { PerGrantCache } from '../per-grant-cache.js'
import { checkInputRequests, type McpClientInfo } from '../protocol/capabilities.js'
import { bodyOf, ERROR, errorReply, type JsonRpcReply } from '../protocol/json-rpc.js'
import { fieldsFrom, fieldsOf, objectText, type RawJsonObject, sizeOf, stringOf } from '../protocol/raw-json.js'
import type { ServerSession } from '../upstream/session.js'

/**
 * Limits a task whose server gives it no time limit, or a longer one. Like the two counts below, it is a round guess.
 */
const MAX_TASK_MS = 24 * 3_600_000
const TASK_BOUNDS = { total: 10_000, perGrant: 256, ttlMs: MAX_TASK_MS }
/** Limits a `tasks/list`, which is held until its last task has answered. Each of a grant's tasks gets 4 KiB. */
const MAX_LIST_BYTES = 2 ** 20
const UNKNOWN_OUTCOME: Outcome = { sent: 'maybe' }
const OUT_OF_BYTES =
  'The task has ended, or is past the bytes that the grant has left. Nothing more of it is passed. Do not retry.'

/** A call that goes on after its reply. It keeps the call's draw, and so its slot, until the result is collected. */
export class Task {
  readonly outcome: Promise<Outcome>
  private readonly hasByteLimit: boolean
  private settle: (outcome: Outcome) => void = () => undefined

  constructor(
    readonly id: string,
    readonly server: string,
    /** A restarted server may give the same id to someone else, so a task lasts no longer than its session. */
    readonly session: ServerSession,
    private readonly client: McpClientInfo,
    /** The draw is unset once the task has ended. */
    private draw: Draw | undefined,
    ttlMs: number,
  ) {
    this.hasByteLimit = draw?.remaining.remaining.bytes !== undefined
    const expiry = setTimeout(() => this.cancel(), ttlMs).unref()
    const stopListening = session.rpc.onClose(() => this.end(UNKNOWN_OUTCOME))
    this.outcome = new Promise<Outcome>((resolve) => {
      this.settle = resolve
    }).finally(() => {
      clearTimeout(expiry)
      stopListening()
    })
  }

  /**
   * Counts bytes against the draw. After it has settled they cannot be counted, so they pass only if they have no
   * limit.
   */
  countBytes(bytes: number): boolean | Promise<boolean> {
    return this.draw?.countBytes(bytes) ?? !this.hasByteLimit
  }

  cancel(): void {
    const params = fieldsFrom({ taskId: this.id })
    if (this.draw !== undefined) void this.session.request({ method: 'tasks/cancel', params }, this.client)
    this.end(UNKNOWN_OUTCOME)
  }

  end(outcome: Outcome): void {
    this.draw = undefined
    this.settle(outcome)
  }
}

/** The tasks of this node. Each is visible only to the grant that began it. Asking about one draws no further call. */
export class Tasks {
  private readonly tasks = new PerGrantCache<Task>(TASK_BOUNDS, (task) => task.cancel())

  /** Registers the task that a call's result announces, if it announces one. */
  register(
    request: ClientRequest,
    server: string,
    session: ServerSession,
    result: RawJsonObject,
    draw: Draw,
  ): Task | undefined {
    if (result.get('resultType') !== '"task"' && !result.has('task')) return undefined
    // A legacy result has the task as a member. A modern result is the task itself.
    const fields = result.has('task') ? fieldsOf(result.get('task')) : result
    const id = stringOf(fields.get('taskId'))
    if (id === undefined) return undefined
    const ttlMs = Math.min(Number(fields.get('ttlMs') ?? fields.get('ttl')) || MAX_TASK_MS, MAX_TASK_MS)
    const task = new Task(id, server, session, request.client, draw, ttlMs)
    this.tasks.set(request.grant.id, `${request.grant.id} ${server} ${id}`, task)
    return task
  }

  find(grant: string, server: string, id: string | undefined): Task | undefined {
    return this.tasks.get(grant, `${grant} ${server} ${id}`)
  }

  /** Answers `tasks/list` by asking for each task, since a server's own list would include other grants' tasks. */
  async list(request: ClientRequest): Promise<JsonRpcReply> {
    let size = 0
    const statuses = this.visibleTo(request).map(async (task) => {
      const params = fieldsFrom({ taskId: task.id })
      const reply = await task.session.request({ method: 'tasks/get', params }, request.client)
      if (!('result' in reply)) return []
      const bytes = sizeOf(reply.result)
      if (size + bytes > MAX_LIST_BYTES) return []
      size += bytes
      return (await task.countBytes(bytes)) ? [objectText(reply.result)] : []
    })
    return { result: new Map([['tasks', `[${(await Promise.all(statuses)).flat().join(',')}]`]]) }
  }

  /** Passes a request about one task to its server, and ends the task if the reply is its last. */
  async relay(request: ClientRequest): Promise<JsonRpcReply> {
    const { view, client, message, meta, cancellation } = request
    const { method, params } = message
    const [task, other] = this.visibleTo(request).filter(({ id }) => id === stringOf(params.get('taskId')))
    if (task === undefined) return errorReply(ERROR.invalidParams, 'This grant has no task with that id.')
    if (other !== undefined) return errorReply(ERROR.invalidParams, 'Two servers have used that id. Ask at /mcp/NAME.')
    if (!(await task.countBytes(sizeOf(params) + sizeOf(meta)))) return errorReply(ERROR.refused, OUT_OF_BYTES)

    request.countedAgainst = task
    const stopListening = view.onGrantEnd(() => cancellation.cancel())
    const call = { method, params, meta, context: request, cancellation }
    const reply = await task.session.call(call).finally(stopListening)
    if ('failure' in reply) return errorReply(ERROR.internal, aboutServer(task.server, reply.failure))
    if (!(await request.countBytes(sizeOf(bodyOf(reply)), task))) return errorReply(ERROR.refused, OUT_OF_BYTES)
    const outcome = finalOutcome(method, reply, client.era === 'modern')
    if (outcome !== undefined) task.end(outcome)
    return checkInputRequests(client, task.session.permitted, fieldsOf(bodyOf(reply).get('inputRequests'))) ?? reply
  }

  private visibleTo({ view, client, grant }: ClientRequest): Task[] {
    return this.tasks
      .of(grant.id)
      .filter(({ server }) => view.serverName === undefined || view.serverName === server)
      .filter(({ session }) => session.isOpen && session.serverInfo.era === client.era)
  }
}

/**
 * How a task ended, if this reply ends it. A modern status includes the result; a legacy result is fetched separately.
 */
function finalOutcome(method: string, reply: JsonRpcReply, statusHasResult: boolean): Outcome | undefined {
  if ('error' in reply) return method === 'tasks/result' ? { sent: 'yes', result: 'error' } : undefined
  const status = stringOf(reply.result.get('status'))
  if (method === 'tasks/cancel' || status === 'cancelled') return UNKNOWN_OUTCOME
  if (status === 'failed' || reply.result.get('isError') === 'true') return { sent: 'yes', result: 'error' }
  return method === 'tasks/result' || (status === 'completed' && statusHasResult) ? { sent: 'yes' } : undefined
}
