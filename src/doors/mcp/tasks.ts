import type { Draw } from '../../gate/draw.js'
import type { Outcome } from '../../gate/passage.js'
import type { Exchange } from './exchange.js'
import { Owned } from './owned.js'
import { ERROR, errorReply, type Reply } from './protocol.js'
import { type Fields, fieldsFrom, fieldsOf, objectText, sizeOf, stringOf } from './raw-json.js'
import { forbiddenQuestion, type Link } from './upstream/link.js'
import type { Server } from './upstream/server.js'
import type { View } from './view.js'
import { unavailable } from './wording.js'

const DAY_MS = 24 * 3_600_000
const TASKS = { total: 10_000, perGrant: 256, ttl_ms: DAY_MS }
const UNKNOWN: Outcome = { sent: 'maybe' }

/** A task is its call going on: it keeps the draw, and so the slot, until its result is collected. */
class Task {
  readonly outcome: Promise<Outcome>
  /** Until it has ended. */
  draw: Draw | undefined
  private settle: (outcome: Outcome) => void = () => undefined

  constructor(
    readonly id: string,
    readonly server: Server,
    /** A restarted server may give the same id to someone else, so a task lasts no longer than its link. */
    readonly link: Link,
    private readonly tellToCancel: () => void,
    draw: Draw,
    ttl_ms: number,
  ) {
    this.draw = draw
    const expiry = setTimeout(this.cancel, ttl_ms).unref()
    const unwatch = link.onClose(() => this.end(UNKNOWN))
    this.outcome = new Promise<Outcome>((resolve) => {
      this.settle = resolve
    }).finally(() => {
      clearTimeout(expiry)
      unwatch()
    })
  }

  readonly cancel = (): void => {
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
  private readonly tasks = new Owned<Task>(TASKS, (task) => task.cancel())

  /** The task that a call's result announces, if it does. */
  adopt({ view, client }: Exchange, server: Server, link: Link, result: Fields, draw: Draw): Task | undefined {
    if (result.get('resultType') !== '"task"' && !result.has('task')) return undefined
    const handle = result.has('task') ? fieldsOf(result.get('task')) : result
    const id = stringOf(handle.get('taskId'))
    if (id === undefined) return undefined
    const ttl_ms = Math.min(Number(handle.get('ttlMs') ?? handle.get('ttl')) || DAY_MS, DAY_MS)
    const cancel = (): unknown => link.request('tasks/cancel', fieldsFrom({ taskId: id }), client)
    const task = new Task(id, server, link, cancel, draw, ttl_ms)
    this.tasks.set(view.grant, `${server.name} ${id}`, task)
    return task
  }

  owns(view: View, server: string, id: string): boolean {
    return this.tasks.get(view.grant, `${server} ${id}`) !== undefined
  }

  async list(exchange: Exchange): Promise<Reply> {
    const asked = this.visible(exchange).map(
      ({ id, link }) => link.request('tasks/get', fieldsFrom({ taskId: id }), exchange.client).reply,
    )
    const tasks = (await Promise.all(asked)).flatMap((reply) => ('result' in reply ? [objectText(reply.result)] : []))
    return { result: new Map([['tasks', `[${tasks.join(',')}]`]]) }
  }

  async relay(exchange: Exchange): Promise<Reply> {
    const { view, client, request, meta } = exchange
    const { method, params } = request
    const [task, twin] = this.visible(exchange).filter(({ id }) => id === stringOf(params.get('taskId')))
    if (task === undefined) return errorReply(ERROR.invalidParams, 'This grant has no task with that id.')
    if (twin !== undefined) return errorReply(ERROR.invalidParams, 'Two servers have used that id. Ask at /mcp/NAME.')

    const sent = task.link.call({ method, params, meta, recipient: exchange })
    exchange.onCancel = sent.cancel
    const reply = await sent.reply.finally(view.onEnd(sent.cancel))
    if ('failure' in reply) return errorReply(ERROR.internal, unavailable(task.server.name, reply.failure))
    const body = 'result' in reply ? reply.result : reply.error
    if ((await task.draw?.take(sizeOf(body))) === false) {
      this.tasks.delete(view.grant, `${task.server.name} ${task.id}`)
      return errorReply(ERROR.refused, "The task's result is past the bytes that the grant has left. Do not retry.")
    }
    const outcome = outcomeOf(method, reply, client.era === 'modern')
    if (outcome !== undefined) task.end(outcome)
    return forbiddenQuestion(client, task.server.settings, fieldsOf(body.get('inputRequests'))) ?? reply
  }

  private visible({ view, client }: Exchange): Task[] {
    return this.tasks
      .of(view.grant)
      .filter(({ server }) => view.only === undefined || view.only === server.name)
      .filter(({ link }) => link.isOpen && link.greeting.era === client.era)
  }
}

/** How a task ended, if this reply is the last word on it. A legacy result comes apart from the status. */
function outcomeOf(method: string, reply: Reply, resultInStatus: boolean): Outcome | undefined {
  if ('error' in reply) return method === 'tasks/result' ? { sent: 'yes', result: 'error' } : undefined
  const status = stringOf(reply.result.get('status'))
  if (method === 'tasks/cancel' || status === 'cancelled') return UNKNOWN
  if (status === 'failed' || reply.result.get('isError') === 'true') return { sent: 'yes', result: 'error' }
  return method === 'tasks/result' || (status === 'completed' && resultInStatus) ? { sent: 'yes' } : undefined
}
