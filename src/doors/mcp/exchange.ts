import type { Draw } from '../../gate/draw.js'
import { foldCase } from '../../grants/json.js'
import { addRateLimit } from '../../http/rate-limit.js'
import type { Client, Recipient } from './call.js'
import type { Request } from './message.js'
import type { Outlet } from './outlet.js'
import { LOG_LEVELS, META, notificationText, type Reply } from './protocol.js'
import { type Fields, objectText, stringOf } from './raw-json.js'
import type { View } from './view.js'

/** These describe the hop between the client and us, so they go no further, in any spelling that a server might read. */
const HOP_META = new Set(
  ['progressToken', META.version, META.capabilities, META.clientInfo, META.logLevel, META.relatedTask].map(foldCase),
)

/** One request of a client, from its arrival to its reply. Each era says how questions and the reply travel. */
export abstract class Exchange implements Recipient {
  abstract readonly party: string
  abstract readonly logLevel: string | undefined
  readonly meta: Fields
  readonly wantsProgress: boolean
  cancelled = false
  /** Set by whichever step is waiting at the moment. */
  onCancel: (() => void) | undefined
  private draw: Draw | undefined
  protected progressToken: string | undefined

  constructor(
    readonly view: View,
    readonly client: Client,
    readonly request: Request,
    protected outlet: Outlet,
  ) {
    this.progressToken = request.meta.get('progressToken')
    this.wantsProgress = this.progressToken !== undefined
    this.meta = new Map()
    for (const [key, value] of request.meta) if (!HOP_META.has(foldCase(key))) this.meta.set(key, value)
  }

  /** Whether the client's own headers deny what the body says of these arguments. */
  contradicts(_mirrored: () => [string, string][]): boolean {
    return false
  }

  abstract ask(questions: Fields, withdrawn?: AbortSignal): Promise<Reply>

  abstract finish(reply: Reply): void

  /** Whether the client wants log lines of this level. */
  protected abstract hears(level: string | undefined): boolean

  /** From here on, what is relayed counts against the draw. */
  admitted(draw: Draw): void {
    this.draw = draw
    addRateLimit(this.outlet.extraHeaders, draw.standing)
  }

  notify(method: string, params: Fields): void {
    if (!this.outlet.takesEvents) return
    if (method === 'notifications/progress') {
      if (this.progressToken === undefined) return
      params.set('progressToken', this.progressToken)
    } else if (!this.hears(stringOf(params.get('level')))) {
      return
    }
    const text = notificationText(method, objectText(params))
    const counted = this.draw?.take(Buffer.byteLength(text)) ?? true
    if (counted === true) this.outlet.send(text)
    else void counted.then((enough) => enough && this.outlet.send(text))
  }

  cancel(): void {
    this.cancelled = true
    this.onCancel?.()
  }
}

export function isAtLeast(level: string | undefined, least: string): boolean {
  return LOG_LEVELS.indexOf(level ?? '') >= LOG_LEVELS.indexOf(least)
}
