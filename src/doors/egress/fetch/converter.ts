import { type ChildProcess, fork } from 'node:child_process'
import { LRUCache } from 'lru-cache'
import { SingleFlight } from '../../../async/single-flight.js'
import { digest } from '../cache/request.js'
import type { Conversion, Readable } from './markdown.js'

const WORKERS = 2
const WORKER_HEAP_MB = 384
/** A new worker takes ten times as long over its first page. */
const IDLE_MS = 5 * 60_000
const MAX_WAIT_MS = 30_000
const MAX_WAITING_CHARACTERS = 32 * 2 ** 20
const MAX_WAITING = 256
const REMEMBERED_CHARACTERS = 8 * 2 ** 20
const REMEMBERED_MS = 5 * 60_000

type WorkerResult = Readable | { failure: string }
export type Converted = WorkerResult | 'busy'

interface Job {
  conversion: Conversion
  askedAt: number
  finish(result: Converted): void
}

/**
 * Turns HTML into Markdown, away from the event loop. The workers are processes, since a thread that runs out of memory
 * in one large allocation takes the whole gateway with it, and a page can bring that about.
 */
export class Converter {
  private readonly timeoutMs: number
  private readonly waiting: Job[] = []
  private readonly workers = new Set<ChildProcess>()
  private readonly idle = new Map<ChildProcess, NodeJS.Timeout>()
  /** By a hash of the input, so that paging through a page, or a fleet reading it, converts it once. */
  private readonly underWay = new SingleFlight<Converted, string>()
  private readonly remembered = new LRUCache<string, WorkerResult>({
    maxSize: REMEMBERED_CHARACTERS,
    sizeCalculation: (kept) => 256 + ('failure' in kept ? 0 : kept.markdown.length + (kept.title?.length ?? 0)),
    ttl: REMEMBERED_MS,
  })

  constructor(timeoutMs = 10_000) {
    this.timeoutMs = timeoutMs
  }

  async convert(conversion: Conversion): Promise<Converted> {
    const key = `${conversion.wholePage} ${digest(conversion.url)} ${digest(conversion.html)}`
    return this.remembered.get(key) ?? this.underWay.run(() => this.enqueue(conversion, key), key)
  }

  private async enqueue(conversion: Conversion, key: string): Promise<Converted> {
    const characters = this.waiting.reduce((sum, job) => sum + job.conversion.html.length, 0)
    if (this.waiting.length >= MAX_WAITING || characters > MAX_WAITING_CHARACTERS) return 'busy'

    const work = new Promise<Converted>((finish) =>
      this.waiting.push({ conversion, askedAt: performance.now(), finish }),
    )
    this.assign()
    const result = await work
    if (result !== 'busy') this.remembered.set(key, result)
    return result
  }

  close(): void {
    for (const job of this.waiting.splice(0)) job.finish('busy')
    for (const worker of this.workers) this.retire(worker)
  }

  private assign(): void {
    const staleBefore = performance.now() - MAX_WAIT_MS
    while ((this.waiting[0]?.askedAt ?? Infinity) < staleBefore) this.waiting.shift()?.finish('busy')
    // The last to have worked, so that one that is not needed retires.
    const idle = [...this.idle.keys()].at(-1)
    const job = idle || this.workers.size < WORKERS ? this.waiting.shift() : undefined
    if (job) this.run(idle ?? this.start(), job)
  }

  private start(): ChildProcess {
    const worker = fork(new URL('./worker.js', import.meta.url), {
      execArgv: [`--max-old-space-size=${WORKER_HEAP_MB}`],
      env: {},
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    })
    const retire = (): void => this.retire(worker)
    this.workers.add(worker.on('error', retire).on('exit', retire))
    return worker
  }

  private run(worker: ChildProcess, job: Job): void {
    const finish = (result: Converted): void => {
      clearTimeout(timer)
      worker.off('message', finish).off('exit', fail).off('error', falter)
      if (this.workers.has(worker)) this.idle.set(worker, setTimeout(() => this.retire(worker), IDLE_MS).unref())
      job.finish(result)
      this.assign()
    }
    const limits = `${this.timeoutMs / 1000} s or ${WORKER_HEAP_MB} MiB`
    const fail = (): void => finish({ failure: `it is past the limit of ${limits}` })
    // It could not be started or reached, which is not the page's fault.
    const falter = (): void => finish('busy')
    const timer = setTimeout(() => this.retire(worker), this.timeoutMs)
    this.wake(worker)
    worker.on('message', finish).on('exit', fail).on('error', falter)
    if (worker.connected) worker.send(job.conversion)
  }

  private wake(worker: ChildProcess): void {
    clearTimeout(this.idle.get(worker))
    this.idle.delete(worker)
  }

  private retire(worker: ChildProcess): void {
    this.wake(worker)
    if (this.workers.delete(worker)) worker.kill('SIGKILL')
  }
}
