import type { Cancellation } from '../async/cancellation.js'
import type { JsonObject } from '../grants/json.js'
import type { Refusal } from '../grants/refusal.js'
import type { Caller } from './authenticate.js'

/** A tool of the gateway's own, listed at `/mcp` as `metegate__NAME`. Any door may supply one through `serve.ts`. */
export interface BuiltinTool {
  readonly name: string
  readonly description: string
  /** A JSON Schema of type `object`. */
  readonly inputSchema: object
  readonly annotations?: { readOnlyHint?: boolean; openWorldHint?: boolean }
  /** Whether this caller could use the tool. A tool without this method is listed for everyone. */
  offered?(caller: Caller): boolean
  /**
   * The tool passes the gate itself, if it draws on anything. `cancellation` fires when the client cancels or leaves.
   */
  call(caller: Caller, args: JsonObject, cancellation: Cancellation): Promise<BuiltinToolResult | Refusal>
}

export interface BuiltinToolResult {
  /** The result in words, for a model to read. */
  text: string
  /** The result as data, for a program to read. */
  structured?: object
  isError?: boolean
}
