import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import type { SqlStatement } from '../reader.js'
import type { AmendResult, WriterCommand, WriterResult } from './writer.js'

/** The main thread's handle on the worker in `writer.ts`, which answers its commands in order. */
export class WriterThread {
  private readonly worker: Worker
  /** The callers that wait for an answer to `amend`, in order. */
  private readonly amending: ((result: AmendResult) => void)[] = []

  /** `onResult` gets the answer to each command that is given to `send`. */
  constructor(stateDir: string, onResult: (result: WriterResult) => void) {
    this.worker = new Worker(new URL('./writer.js', import.meta.url), { workerData: stateDir })
    this.worker.on('message', (result: WriterResult | AmendResult) => {
      if ('amended' in result) this.amending.shift()?.(result)
      else onResult(result)
    })
  }

  send(command: Exclude<WriterCommand, { amend: unknown } | 'close'>): void {
    this.worker.postMessage(command)
  }

  /** Runs the statements in one transaction, and says whether their guards held. */
  async amend(statements: SqlStatement[]): Promise<boolean> {
    this.worker.postMessage({ amend: statements } satisfies WriterCommand)
    const { amended } = await new Promise<AmendResult>((resolve) => this.amending.push(resolve))
    if (typeof amended === 'string') throw new Error(amended)
    return amended
  }

  async close(): Promise<void> {
    this.worker.postMessage('close' satisfies WriterCommand)
    await once(this.worker, 'exit')
  }
}
