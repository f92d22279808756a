import { setTimeout as sleep } from 'node:timers/promises'
import type { Call, Client } from '../call.js'
import { lacking, type Permitted, relayed } from '../capabilities.js'
import { mirroredArguments, mirroredValues, modernHeaders } from '../mirrored-headers.js'
import { within } from '../patience.js'
import { ERROR, errorReply, META, type Reply, resultReply } from '../protocol.js'
import { type Fields, fieldsFrom, fieldsOf, objectText, stringOf } from '../raw-json.js'
import { Catalogue, type Listing } from './catalogue.js'
import { envelope, type Greeting } from './greeting.js'
import type { Peer, Request, Sent } from './peer.js'
import { CANCELLED, type Failure } from './wire.js'

const MAX_ROUNDS = 64
const MAX_SUBSCRIPTIONS = 1000
const ACKNOWLEDGE_MS = 2000
const LISTEN_AGAIN_MS = 1000

/** An error if a server's questions need what the client lacks or the operator has not allowed. */
export function forbiddenQuestion(client: Client, permitted: Permitted, questions: Fields): Reply | undefined {
  const capabilities = relayed(client.capabilities, permitted, client.era)
  for (const question of questions.values()) {
    const needed = lacking(capabilities, question)
    if (needed === undefined) continue
    const why = client.capabilities[needed] ? 'the operator has not turned on for it' : 'the client lacks'
    const data = { requiredCapabilities: { [needed]: {} } }
    return errorReply(ERROR.missingCapability, `The server asked for ${needed}, which ${why}.`, data)
  }
  return undefined
}

/** A server that has been greeted. This hides the era that it speaks from the rest of the door. */
export class Link {
  readonly catalogue: Catalogue
  private readonly subscriptions = new Map<string, Sent>()
  private logsWanted = false

  constructor(
    private readonly peer: Peer,
    readonly greeting: Greeting,
    private readonly permitted: Permitted,
    toolsListed: (tools: Listing) => Promise<void>,
  ) {
    this.catalogue = new Catalogue({
      capabilities: greeting.capabilities,
      request: (method, params, client) => this.request(method, params, client),
      toolsListed,
    })
  }

  get isOpen(): boolean {
    return this.peer.closed === undefined
  }

  /** Calls back when the link closes, until the function returned is called. */
  onClose(closed: () => void): () => void {
    return this.peer.onClose(closed)
  }

  /** One call from start to finish, however many rounds of questions the server makes of it. */
  call(call: Call): Sent {
    if (this.greeting.era === 'modern') return this.rounds(call)
    if (call.recipient.logLevel !== undefined) this.wantLogs(call.recipient.client)
    const turn = this.peer.turn(call)
    if (turn === undefined) return this.peer.request(call)
    let sent: Sent | undefined
    const reply = turn.then(() => {
      sent ??= this.peer.request(call)
      return sent.reply
    })
    return interruptible(reply, () => {
      sent ??= { reply: Promise.resolve(CANCELLED), cancel: () => undefined }
      sent.cancel()
    })
  }

  /** A request of the gateway's own. */
  request(method: string, params: Fields, client: Client): Sent {
    return this.peer.request(this.dress({ method, params, meta: new Map() }, client))
  }

  /** A legacy server has one level for all its callers, so it sends everything and each caller's level filters. */
  private wantLogs(client: Client): void {
    if (this.logsWanted || !this.greeting.capabilities.logging) return
    this.logsWanted = true
    this.request('logging/setLevel', fieldsFrom({ level: 'debug' }), client)
  }

  /** A modern server tells of changes to its lists only when asked to. */
  async followLists(client: Client): Promise<void> {
    const { era, capabilities } = this.greeting
    const filter = {
      toolsListChanged: capabilities.tools?.listChanged,
      promptsListChanged: capabilities.prompts?.listChanged,
      resourcesListChanged: capabilities.resources?.listChanged,
    }
    if (era === 'modern' && Object.values(filter).some(Boolean)) await this.listen(filter, client).reply
  }

  /** One subscription serves all watchers, so cancelling only stops the waiting for it. */
  subscribe(uri: string, client: Client): Sent {
    return interruptible(this.subscribed(uri, client), () => undefined)
  }

  keepSubscriptions(wanted: (uri: string) => boolean): void {
    for (const [uri, subscription] of this.subscriptions) {
      if (wanted(uri)) continue
      this.subscriptions.delete(uri)
      subscription.cancel()
    }
  }

  private async subscribed(uri: string, client: Client): Promise<Reply | Failure> {
    let subscription = this.subscriptions.get(uri)
    if (subscription === undefined) {
      if (this.subscriptions.size >= MAX_SUBSCRIPTIONS) {
        return { failure: `is at the limit of ${MAX_SUBSCRIPTIONS} subscriptions`, sent: 'no' }
      }
      const modern = this.greeting.era === 'modern'
      subscription = modern ? this.listen({ resourceSubscriptions: [uri] }, client) : this.subscribeLegacy(uri, client)
      this.subscriptions.set(uri, subscription)
    }
    const reply = await subscription.reply
    if (!('result' in reply)) this.subscriptions.delete(uri)
    return reply
  }

  private subscribeLegacy(uri: string, client: Client): Sent {
    const params = fieldsFrom({ uri })
    const { reply } = this.request('resources/subscribe', params, client)
    return { reply, cancel: () => this.request('resources/unsubscribe', params, client) }
  }

  /** Keeps a `subscriptions/listen` open until it is cancelled or refused. The reply is its acknowledgement. */
  private listen(notifications: object, client: Client): Sent {
    const request = { method: 'subscriptions/listen', params: fieldsFrom({ notifications }), meta: new Map() }
    let current: Sent | undefined
    let cancelled = false
    const keepOpen = async (answer: (reply: Reply | Failure) => void): Promise<void> => {
      while (!cancelled && this.isOpen) {
        current = this.peer.request({ ...this.dress(request, client), acknowledged: () => answer(resultReply()) })
        const end = await current.reply
        answer(end)
        if ('error' in end) return
        await sleep(LISTEN_AGAIN_MS, undefined, { ref: false })
      }
    }
    const reply = within(ACKNOWLEDGE_MS, new Promise(keepOpen)).then((answer) => answer ?? resultReply())
    function cancel(): void {
      cancelled = true
      current?.cancel()
    }
    return { reply, cancel }
  }

  private rounds(call: Call): Sent {
    const { recipient } = call
    let current: Sent | undefined
    let cancelled = false

    const run = async (): Promise<Reply | Failure> => {
      let { params } = call
      for (let round = 0; round < MAX_ROUNDS && !cancelled; round++) {
        current = this.peer.request(this.dress({ ...call, params }, recipient.client))
        const reply = await current.reply
        // Whatever became of this round, an earlier one did reach the server.
        if ('failure' in reply && round > 0) return { failure: reply.failure, sent: 'maybe' }
        if (!('result' in reply) || stringOf(reply.result.get('resultType')) !== 'input_required') return reply
        const questions = fieldsOf(reply.result.get('inputRequests'))
        const answers =
          forbiddenQuestion(recipient.client, this.permitted, questions) ?? (await recipient.ask(questions))
        if ('error' in answers) return answers
        params = continued(call.params, answers.result, reply.result.get('requestState'))
      }
      return { failure: `still wanted input after ${MAX_ROUNDS} rounds`, sent: 'maybe' }
    }

    const reply = run().catch((): Failure => ({ failure: 'sent a request for input that is not JSON', sent: 'maybe' }))
    return interruptible(reply, () => {
      cancelled = true
      current?.cancel()
    })
  }

  /** Adds what a modern server expects on every request. */
  private dress(request: Request, client: Client): Request {
    if (this.greeting.era === 'legacy') return request
    const { method, params, recipient } = request
    const meta = envelope(client, relayed(client.capabilities, this.permitted, client.era), request.meta)
    // A legacy client that has set no level expects logs all the same.
    const level = recipient?.logLevel ?? (recipient && client.era === 'legacy' ? 'info' : undefined)
    if (level !== undefined) meta.set(META.logLevel, `"${level}"`)
    const headers = (): Record<string, string> =>
      modernHeaders([...mirroredValues(method, params), ...this.mirroredArguments(method, params)])
    return { method, params, meta, recipient, headers }
  }

  mirroredArguments(method: string, params: Fields): [string, string][] {
    if (method !== 'tools/call') return []
    const tool = this.catalogue.peek('tools')?.get(stringOf(params.get('name')) ?? '')
    return mirroredArguments(tool?.get('inputSchema'), params.get('arguments'))
  }
}

/** Cancelling ends the wait at once, whatever `work` is waiting on. */
function interruptible(work: Promise<Reply | Failure>, stop: () => void): Sent {
  let interrupt: (failure: Failure) => void
  const reply = new Promise<Reply | Failure>((resolve) => {
    interrupt = resolve
    work.then(resolve)
  })
  function cancel(): void {
    stop()
    interrupt(CANCELLED)
  }
  return { reply, cancel }
}

function continued(original: Fields, answers: Fields, state: string | undefined): Fields {
  const params = new Map(original)
  params.delete('inputResponses')
  if (answers.size > 0) params.set('inputResponses', objectText(answers))
  if (state !== undefined) params.set('requestState', state)
  return params
}
