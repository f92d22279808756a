// llhttp, the parser inside Node, as the WebAssembly that undici ships. That file is not public API, so undici's version
// is pinned. No `lenient` flag is ever set, which leaves llhttp in its strict mode.
import { createRequire } from 'node:module'

/** What llhttp reports while it runs. `start` and `end` are positions in `Llhttp.memory`. */
export interface LlhttpEvents {
  onBegin(): void
  onTarget(start: number, end: number): void
  onName(start: number, end: number): void
  onValue(start: number, end: number): void
  /** Returns true if the message has no body, whatever its headers say. */
  onHead(status: number, isUpgrade: boolean, keepAlive: boolean): boolean
  onBody(start: number, end: number): void
  onEnd(): void
}

/** The functions of llhttp's C interface that are used here. Each number but a length or a code is a pointer. */
interface LlhttpExports {
  memory: { buffer: ArrayBuffer }
  malloc(bytes: number): number
  free(pointer: number): void
  llhttp_alloc(type: number): number
  llhttp_free(state: number): void
  llhttp_reset(state: number): void
  llhttp_execute(state: number, input: number, length: number): number
  llhttp_finish(state: number): number
  llhttp_get_error_pos(state: number): number
  llhttp_get_error_reason(state: number): number
  llhttp_get_http_major(state: number): number
  llhttp_get_http_minor(state: number): number
  llhttp_get_method(state: number): number
  llhttp_method_name(method: number): number
}

/** Node's types leave this global out. */
declare const WebAssembly: {
  Module: new (bytes: Buffer) => object
  Instance: new (module: object, imports: object) => { exports: LlhttpExports }
}

/** The values of llhttp's enums. */
const TYPES = { request: 1, response: 2 }
const OK = 0
const SKIP_BODY = 1
const PAUSED = 21

/** One instance serves the process. Each connection has a small state in its memory, and all share the input area. */
class Llhttp {
  /** A view of the instance's memory. Any allocation may grow the memory, and the view is then replaced. */
  memory = Buffer.alloc(0)
  /** Where the bytes of the latest `execute` end in `memory`. */
  inputEnd = 0
  private inputStart = 0
  private inputCapacity = 0
  private events: LlhttpEvents | undefined
  private readonly methodNames: string[] = []
  private readonly exports: LlhttpExports

  constructor() {
    const module = new WebAssembly.Module(createRequire(import.meta.url)('undici/lib/llhttp/llhttp-wasm.js'))
    const env = {
      wasm_on_message_begin: () => this.events?.onBegin(),
      wasm_on_status: () => OK,
      wasm_on_url: (_: number, at: number, length: number) => this.events?.onTarget(at, at + length),
      wasm_on_header_field: (_: number, at: number, length: number) => this.events?.onName(at, at + length),
      wasm_on_header_value: (_: number, at: number, length: number) => this.events?.onValue(at, at + length),
      wasm_on_headers_complete: (_: number, status: number, upgrade: number, keepAlive: number) =>
        this.events?.onHead(status, upgrade === 1, keepAlive === 1) ? SKIP_BODY : OK,
      wasm_on_body: (_: number, at: number, length: number) => this.events?.onBody(at, at + length),
      wasm_on_message_complete: () => {
        this.events?.onEnd()
        return PAUSED
      },
    }
    // WebAssembly takes a callback's `undefined` for zero, which is `OK`.
    this.exports = new WebAssembly.Instance(module, { env }).exports
  }

  createState(type: keyof typeof TYPES): number {
    const state = this.exports.llhttp_alloc(TYPES[type])
    this.followGrowth()
    return state
  }

  freeState(state: number): void {
    this.exports.llhttp_free(state)
  }

  /**
   * Parses until a message ends, and readies the state for the next. Returns how many bytes it took, or why they are
   * not HTTP. The events must not call back into this class's `execute`, since the input area is shared.
   */
  execute(state: number, bytes: Buffer, events: LlhttpEvents): number | string {
    const { exports } = this
    if (bytes.length > this.inputCapacity) this.growInput(bytes.length)
    this.memory.set(bytes, this.inputStart)
    this.inputEnd = this.inputStart + bytes.length
    this.events = events
    const code = exports.llhttp_execute(state, this.inputStart, bytes.length)
    this.events = undefined
    if (code === OK) return bytes.length
    if (code !== PAUSED) return this.stringAt(exports.llhttp_get_error_reason(state))
    const taken = exports.llhttp_get_error_pos(state) - this.inputStart
    exports.llhttp_reset(state)
    return taken
  }

  /** Tells llhttp that the peer has closed, which ends a body of unstated length. */
  finish(state: number, events: LlhttpEvents): void {
    this.events = events
    this.exports.llhttp_finish(state)
    this.events = undefined
  }

  /** The version of the message being parsed, as 11 for HTTP/1.1. */
  version(state: number): number {
    return this.exports.llhttp_get_http_major(state) * 10 + this.exports.llhttp_get_http_minor(state)
  }

  method(state: number): string {
    const method = this.exports.llhttp_get_method(state)
    this.methodNames[method] ??= this.stringAt(this.exports.llhttp_method_name(method))
    return this.methodNames[method]
  }

  private growInput(bytes: number): void {
    this.exports.free(this.inputStart)
    this.inputCapacity = bytes * 2
    this.inputStart = this.exports.malloc(this.inputCapacity)
    this.followGrowth()
  }

  private followGrowth(): void {
    const { buffer } = this.exports.memory
    if (this.memory.buffer !== buffer) this.memory = Buffer.from(buffer)
  }

  private stringAt(pointer: number): string {
    return this.memory.toString('latin1', pointer, this.memory.indexOf(0, pointer))
  }
}

export const llhttp = new Llhttp()
