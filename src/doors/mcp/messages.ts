/**
 * The texts that the gateway writes for a model. Each is short, because the model pays for it, and says what to do
 * next.
 */
import type { Draw } from '../../gate/draw.js'
import type { Amounts } from '../../grants/meters/amount.js'
import { type Problem, Refusal } from '../../grants/refusal.js'
import type { McpClientInfo } from './protocol/capabilities.js'
import { ERROR, errorReply, type JsonRpcReply, resultReply } from './protocol/json-rpc.js'
import { fieldsOf, objectText, type RawJsonObject, stringOf } from './protocol/raw-json.js'
import { addStructuredNote, wantsStructuredNotes } from './structured-notes.js'
import type { Failure } from './upstream/transport/transport.js'

export const INSTRUCTIONS =
  'These tools are metered by Metegate. Call metegate__budget before you plan a long job: it is free, and says ' +
  'what you may do and how much is left. If a call is refused, do as the refusal says, and do not look for a way round it.'

/** Makes a whole sentence of a predicate such as `Failure.failure`. */
export function aboutServer(server: string, predicate: string): string {
  return `The server ${server} ${predicate}.`
}

/** What became of a failed call, by whether it was sent. */
const CONSEQUENCES = {
  no: 'The call was not made and cost nothing.',
  maybe: 'The call may or may not have taken effect: find out before you repeat it.',
  yes: 'It did not take the call.',
}

export function failureRefusal(server: string, { failure, sent, atCapacity }: Failure): Refusal {
  return new Refusal(
    atCapacity ? 'overloaded' : 'upstream_failed',
    `${aboutServer(server, failure)} ${CONSEQUENCES[sent]}`,
  )
}

/**
 * Words a refusal for a client. A tool call gets a result, which its model reads. Other methods can only get an error.
 */
export function refusalReply(refusal: Refusal, method: string, hasBuiltinTools: boolean): JsonRpcReply {
  const problem = refusal.toProblem()
  // The advice that follows repeats this sentence, so it is cut from the detail.
  const detail = problem.detail.replace(/ Do not retry( it)?\.$/, '')
  const text = `Metegate refused this (${problem.code}). ${detail} ${advice(problem, hasBuiltinTools)}`
  if (method !== 'tools/call') return errorReply(ERROR.refused, text, { 'metegate/refusal': problem })
  return resultReply({ content: [{ type: 'text', text }], isError: true, _meta: { 'metegate/refusal': problem } })
}

function advice({ code, next, allowance, retry_after }: Problem, hasBuiltinTools: boolean): string {
  if (next === 'wait') return `Wait ${retry_after} s, then send the same call again.`
  if (next === 'await_approval') {
    return 'It has not run. Do other work, then send exactly the same call again: other arguments need a new approval.'
  }
  if (next === 'renew') {
    const how = hasBuiltinTools
      ? 'call metegate__renew'
      : 'call metegate__renew if you have it, or else have your user renew the grant,'
    return `Do not retry as things stand. If the task needs more, ${how} with allowance "${allowance}" and a reason.`
  }
  if (code === 'too_large') return 'Do not retry it unchanged.'
  if (code === 'upstream_failed') return 'Tools of other servers are not affected.'
  if (code === 'ambiguous_request' || code === 'invalid_cost' || code === 'invalid_request') {
    return 'Do not retry it unchanged: correct the arguments.'
  }
  const budgetHint =
    hasBuiltinTools && code !== 'revoked' && code !== 'expired' ? ' metegate__budget shows what is allowed.' : ''
  return `Do not retry it or try another way to the same end; tell your user what is left undone.${budgetHint}`
}

/** Adds the budget that is left after a draw: in `_meta` for programs, and as a last line of content for a model. */
export function addRemainingBudget(
  result: RawJsonObject,
  { remaining: headroom, matched }: Draw,
  client: McpClientInfo,
): void {
  const allowance = matched.allowances[0]?.name
  const remaining: Amounts = {}
  const parts: string[] = []
  for (const unit in headroom.remaining) {
    const left = headroom.remaining[unit]
    if (left === undefined || (unit !== 'bytes' && matched.cost[unit] === undefined)) continue
    remaining[unit] = left
    // Bytes are drawn ahead, so the figure is too low by what this call is about to give back.
    parts.push(unit === 'bytes' ? `about ${left} bytes` : `${left} ${unit}`)
  }
  if (headroom.rate) parts.push(`${headroom.rate.left} calls in this ${headroom.rate.quota.per_ms / 1000} s`)

  addMeta(result, 'metegate/budget', { allowance, remaining })
  if (parts.length === 0) return
  const text = `Left on ${allowance}: ${parts.join(', ')}.`
  addNote(result, text)
  if (wantsStructuredNotes(client)) addStructuredNote(result, text)
}

/**
 * Tells a model that the server has lost its state. Returns false if the reply has no place for text that a model
 * reads.
 */
export function addRestartText(reply: JsonRpcReply, server: string, reason: string): boolean {
  const text = `${aboutServer(server, reason)} What it held in memory from your earlier calls is gone: set up again what you need.`
  if ('result' in reply) return addNote(reply.result, text)
  reply.error.set('message', JSON.stringify(`${stringOf(reply.error.get('message')) ?? ''}\n[Metegate] ${text}`))
  return true
}

/** Adds a member to a result's `_meta`, where a program reads it. */
export function addMeta(result: RawJsonObject, key: string, value: object): void {
  result.set('_meta', objectText(fieldsOf(result.get('_meta')).set(key, JSON.stringify(value))))
}

/** Adds a last item to a tool's content. Returns false if the result has no content. */
function addNote(result: RawJsonObject, text: string): boolean {
  const content = result.get('content')
  if (!content?.startsWith('[')) return false
  const note = JSON.stringify({ type: 'text', text: `[Metegate] ${text}` })
  result.set('content', /^\[\s*\]$/.test(content) ? `[${note}]` : `${content.slice(0, -1)},${note}]`)
  return true
}
