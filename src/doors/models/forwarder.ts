import { isUtf8 } from 'node:buffer'
import type { Cancellation } from '../../async/cancellation.js'
import type { Obstacle } from '../../gate/check.js'
import type { AdjustableReservation, Forwarder, Precheck, PreparedRequest } from '../../gate/forwarder.js'
import { JsonObject, memoryOfJson, readJson } from '../../grants/json.js'
import type { Args } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import type { ModelBackoff } from './backoff.js'
import { type CallMeter, type ProviderCall, UsageMeter } from './meter.js'
import { ModelExchange } from './reply/exchange.js'

/** Prepares one call to a provider by waiting out its model's backoff. The call is never retried. */
export class ModelForwarder implements Forwarder {
  readonly adjustable: AdjustableReservation | undefined

  constructor(
    private readonly context: ProviderCall,
    readonly meter: CallMeter,
    private readonly backoff: ModelBackoff | undefined,
  ) {
    this.adjustable = meter instanceof UsageMeter ? meter : undefined
  }

  get cancellation(): Cancellation<Refusal> {
    return this.context.downstream.cancellation
  }

  /** A rule sees the request as the client wrote it, before the door's changes. */
  async readArgs(): Promise<Args | Refusal> {
    const body = this.meter.requestBody
    if (body === null) return new JsonObject()
    if (!isUtf8(body) || !/^\s*\{/.test(body.toString('latin1', 0, 64))) return body
    const text = body.toString()
    const args = this.context.downstream.reserveMemory(text, memoryOfJson) ?? readJson(text)
    // A syntax error may quote the prompt, and the detail of a refusal goes into the ledger.
    return args instanceof Refusal ? args.with({ detail: args.detail.replace(/: SyntaxError.*/s, '.') }) : args
  }

  async prepare(precheck: Precheck): Promise<PreparedRequest | Obstacle> {
    return (await this.backoff?.wait(precheck)) ?? new ModelExchange(this.context, this.meter)
  }
}
