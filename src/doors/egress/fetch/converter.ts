import { once } from 'node:events'
import { Worker } from 'node:worker_threads'
import { LRUCache } from 'lru-cache'
import { digest } from '../cache/request.js'
import type { Conversion, Readable } from './markdown.js'

const WORKERS = 2
const WORKER_HEAP_MB = 512
const IDLE_MS = 10_000
const MAX_WAITING_CHARACTERS = 32 * 2 ** 20
const MAX_WAITING = 256
const REMEMBERED_CHARACTERS = 8 * 2 ** 20
const REMEMBERED_MS = 5 * 60_000

export type Converted = Readable | 'busy' | 'failed'

interface Job {
  conversion: Conversion
  finish(result: Converted): void
}

/** Turns HTML into Markdown off the event loop. A page takes tens of milliseconds, and a hostile one could take hours. */
export class Converter {
  readonly #timeoutMs: number
  readonly #waiting: Job[] = []
  readonly #workers = new Set<Worker>()
  readonly #idle = new Map<Worker, NodeJS.Timeout>()
  /** By a hash of the input, so that paging through a page, or a fleet reading it, converts it once. */
  readonly #underWay = new Map<string, Promise<Converted>>()
  readonly #remembered = new LRUCache<string, Readable>({
    maxSize: REMEMBERED_CHARACTERS,
    sizeCalculation: ({ markdown, title = '' }) => markdown.length + title.length + 256,
    ttl: REMEMBERED_MS,
  })

  constructor(timeoutMs = 20_000) {
    this.#timeoutMs = timeoutMs
  }

  async convert(conversion: Conversion): Promise<Converted> {
    const key = `${conversion.wholePage} ${digest(conversion.url)} ${digest(conversion.html)}`
    const known = this.#remembered.get(key) ?? this.#underWay.get(key)
    if (known) return known
    const characters = this.#waiting.reduce((sum, job) => sum + job.conversion.html.length, 0)
    if (this.#waiting.length >= MAX_WAITING || characters > MAX_WAITING_CHARACTERS) return 'busy'

    const work = new Promise<Converted>((finish) => this.#waiting.push({ conversion, finish }))
    this.#underWay.set(key, work)
    this.#assign()
    const result = await work
    this.#underWay.delete(key)
    if (typeof result !== 'string') this.#remembered.set(key, result)
    return result
  }

  async close(): Promise<void> {
    for (const job of this.#waiting.splice(0)) job.finish('busy')
    await Promise.all([...this.#workers].map((worker) => this.#retire(worker)))
  }

  #assign(): void {
    const [idle] = this.#idle.keys()
    const job = idle || this.#workers.size < WORKERS ? this.#waiting.shift() : undefined
    if (job) void this.#run(idle ?? this.#start(), job)
  }

  #start(): Worker {
    const worker = new Worker(new URL('./markdown-worker.js', import.meta.url), {
      resourceLimits: { maxOldGenerationSizeMb: WORKER_HEAP_MB },
    })
    worker.on('error', () => this.#retire(worker))
    this.#workers.add(worker)
    return worker
  }

  async #run(worker: Worker, job: Job): Promise<void> {
    this.#wake(worker)
    worker.postMessage(job.conversion)
    try {
      const [readable] = await once(worker, 'message', { signal: AbortSignal.timeout(this.#timeoutMs) })
      job.finish(readable)
      this.#idle.set(worker, setTimeout(() => this.#retire(worker), IDLE_MS).unref())
    } catch {
      job.finish('failed')
      await this.#retire(worker)
    }
    this.#assign()
  }

  #wake(worker: Worker): void {
    clearTimeout(this.#idle.get(worker))
    this.#idle.delete(worker)
  }

  async #retire(worker: Worker): Promise<void> {
    this.#wake(worker)
    this.#workers.delete(worker)
    await worker.terminate()
  }
}
