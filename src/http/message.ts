// The request and the response that a port gives its handler. All that lies outside `http/` is written against these
// interfaces, so the server behind them (`server/`) can be replaced without a change to any door.
import type { Duplex } from 'node:stream'
import type { Refusal } from '../grants/refusal.js'
import type { HeaderList } from './headers.js'
import type { MemoryBudget } from './server/memory-budget.js'

/** Answers one request. If it throws or rejects, the port logs the fault and answers with a refusal. */
export type RequestHandler = (req: HttpRequest, res: HttpResponse) => Promise<void> | void

/** A client's connection. All its requests carry the same object, so it can be the key of a `WeakMap`. */
export interface HttpConnection {
  /** The client's address. It may be undefined once the connection has closed. */
  readonly remoteAddress: string | undefined
  readonly localPort: number | undefined
  readonly encrypted: boolean
  /** The memory for bodies that are read whole, which all the connections of a port share. */
  readonly bodyMemory: MemoryBudget
}

/** A request whose head has been read. It is a plain record, so a changed copy can be made by spreading it. */
export interface HttpRequest {
  readonly method: string
  /** The request target as it was sent: a path and query, a whole URL, or the `HOST:PORT` of a `CONNECT`. */
  readonly target: string
  /** Every header line, hop-by-hop ones included. `checkRequestHeaders` says which cannot be repeated. */
  readonly headers: HeaderList
  /** Undefined if the request has no body, or states a length of zero. */
  readonly body: RequestBody | undefined
  /** Whether this is a WebSocket handshake, which `HttpResponse.upgrade` can accept. */
  readonly isWebSocket: boolean
  readonly connection: HttpConnection
}

/**
 * A request's body. It is taken at most once, by `stream` or by `receive`. Either one sends `100 Continue` if the client
 * waits for that, so a request that is refused first never sends its body. What is left untaken is read and dropped.
 */
export interface RequestBody {
  /** The stated length. It is undefined if the body is sent in chunks. */
  readonly length: number | undefined
  /** Whether the last byte has reached this process. */
  readonly hasArrived: boolean
  /** From now on, buffers a bounded part of the body while nobody takes it, so that a client's close is noticed. */
  readAhead(): void
  /**
   * Gives the body with backpressure: beyond the read-ahead, the client is read only as fast as chunks are taken. The
   * iterator throws if the client leaves. `onStall` is called if the buffer stays full for `UPSTREAM_STALL_MS`.
   */
  stream(onStall: () => void): AsyncIterable<Buffer>
  /**
   * Gives the body as fast as it comes, for a caller that bounds what it keeps. `onEnd` is not called if the client
   * leaves. The function that is returned stops both callbacks.
   */
  receive(onChunk: (chunk: Buffer) => void, onEnd: () => void): () => void
}

/** A refusal in the form of some other protocol that is carried over HTTP. */
export interface RefusalReply {
  status: number
  headers: HeaderList
  body: Buffer | string
}

/**
 * The response to one request: `writeHead`, any number of `write`, then `end`; or `upgrade` alone; or `abort` at any
 * point. The server adds `Date`, the framing and the connection's headers, and drops the body where HTTP allows none.
 * Writing to a client that has left does nothing.
 */
export interface HttpResponse {
  /** The request as it arrived. */
  readonly request: HttpRequest
  /** Whether `writeHead` has been called, after which the status cannot change. */
  readonly hasHead: boolean
  /** Whether `end` has been called. */
  readonly ended: boolean
  /** Whether the response has ended and the operating system has taken all of it. */
  readonly flushed: boolean
  /** Whether the response is over: it is flushed or aborted, or the client has left. The `close` event may come later. */
  readonly closed: boolean
  /** The bytes that have been written, and that the operating system has not yet taken. */
  readonly bufferedBytes: number
  /** Whether `write` has returned false and the buffer has not emptied since. */
  readonly needsDrain: boolean
  /** A door sets this for a client that cannot show a problem document. It applies at whichever step refuses. */
  refusalForm: ((refusal: Refusal) => RefusalReply) | undefined

  /** Sets the head, which leaves with the first bytes of the body. Values are Latin-1, and a line break throws. */
  writeHead(status: number, headers: HeaderList): this
  /** Sends the head without waiting for the body, though in one packet with what is written in this turn of the event loop. */
  flushHead(): void
  /**
   * Always takes the chunk, a string as UTF-8. False asks the caller to write no more until `onceDrained` calls back.
   * `onWritten` is called when the operating system has taken the chunk, or with an error if it never will.
   */
  write(chunk: Buffer | string, onWritten?: (error?: Error | null) => void): boolean
  /** Calls back once, when the buffer has emptied. It never calls back if the client leaves first. */
  onceDrained(listener: () => void): void
  /** Completes the response. Without a head, the status is 200. A body that is not of its stated length aborts. */
  end(chunk?: Buffer | string): void
  /** Closes the connection in such a way that the client cannot take what it has received for a whole response. */
  abort(): void
  /** Closes the connection once this response is complete. Call it before `writeHead`. */
  disableKeepAlive(): void
  /** Accepts a WebSocket handshake with a 101, and hands over the socket. The response closes when the socket does. */
  upgrade(headers: HeaderList): Duplex
  /** `close` is emitted once, when the response is over. A listener that is added after that is never called. */
  on(event: 'close', listener: () => void): void
  off(event: 'close', listener: () => void): void
}
