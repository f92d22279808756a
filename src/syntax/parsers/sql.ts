// Runs PostgreSQL's own parser for rules. That library loads asynchronously, and a rule is evaluated synchronously, at
// any time. So the library lives in a thread that starts at the first use, and the caller waits for each answer.
import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from 'node:worker_threads'
import type { SqlFacts } from './sql-facts.js'

/** Only a thread that has died takes this long. Its start takes a tenth of a second, and the longest text less. */
const TIMEOUT_MS = 5000
/** The parser's time grows with the square of a run of operator characters. This length allows a ruled line. */
const LONG_OPERATOR = /[-+*/<>=~!@#%^&|`?]{257}/

/** What the thread is started with. It posts each answer on `port`, and then sets `answered`. */
export interface SqlChannel {
  port: MessagePort
  answered: Int32Array
}

export class SqlParser {
  private thread: (SqlChannel & { worker: Worker }) | undefined

  /** Throws if the text is not SQL. */
  facts(text: string): SqlFacts {
    if (LONG_OPERATOR.test(text)) throw new Error('too many operator characters in a row')
    this.thread ??= startThread()
    const { port, answered, worker } = this.thread
    Atomics.store(answered, 0, 0)
    port.postMessage(text)
    if (Atomics.wait(answered, 0, 0, TIMEOUT_MS) === 'timed-out') {
      this.thread = undefined
      void worker.terminate()
      throw new Error('the SQL parser did not answer')
    }
    const facts: SqlFacts | null = receiveMessageOnPort(port)?.message
    if (!facts) throw new Error('not SQL')
    return facts
  }
}

function startThread(): SqlChannel & { worker: Worker } {
  const { port1, port2 } = new MessageChannel()
  const answered = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT))
  const workerData: SqlChannel = { port: port2, answered }
  const worker = new Worker(new URL('./sql-thread.js', import.meta.url), {
    workerData,
    transferList: [port2],
    execArgv: [],
  })
  // A thread that fails gives no answer, and is replaced then.
  worker.on('error', (error) => process.emitWarning(error)).unref()
  return { port: port1, answered, worker }
}
