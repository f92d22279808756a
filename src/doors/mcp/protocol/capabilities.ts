import { tooManyValues } from '../../../grants/json.js'

import { ERROR, type Era, errorReply, type JsonRpcReply, TASKS_EXTENSION } from './protocol.js'
import { fieldsOf, type RawJsonObject, stringOf } from './raw-json.js'

/** A client's or a server's capabilities: a tree whose keys are what counts. */
export interface Capabilities {
  [name: string]: Capabilities | undefined
}

/** What the operator lets a server ask of a client, beyond elicitation. */
export interface Permitted {
  sampling: boolean
  roots: boolean
}

/** It changes only what a server puts in its results, so passing it on promises nothing that we do not relay. */
const APPS_EXTENSION = 'io.modelcontextprotocol/ui'

const NEEDED_FOR = new Map([
  ['elicitation/create', 'elicitation'],
  ['sampling/createMessage', 'sampling'],
  ['roots/list', 'roots'],
])

/** Stands for the clients of a shared server, which are not known when it starts. */
export const ANY_CLIENT: Capabilities = { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} }

export function readCapabilities(text: string | undefined): Capabilities {
  return text?.startsWith('{') && tooManyValues(text) === undefined ? JSON.parse(text) : {}
}

/** The part of a client's capabilities that a server of this era is told of: only what is relayed. */
export function relayed(client: Capabilities, permitted: Permitted, era: Era): Capabilities {
  const apps = client.extensions?.[APPS_EXTENSION]
  const tasks = era === 'modern' ? client.extensions?.[TASKS_EXTENSION] : undefined
  return {
    elicitation: client.elicitation,
    sampling: permitted.sampling ? client.sampling : undefined,
    roots: permitted.roots ? client.roots : undefined,
    extensions: apps || tasks ? { [APPS_EXTENSION]: apps, [TASKS_EXTENSION]: tasks } : undefined,
  }
}

/** Whether a server that was told one set of capabilities knows of all that matters in another. */
export function covers(told: Capabilities, wanted: Capabilities): boolean {
  for (const name of NEEDED_FOR.values()) if (wanted[name] && !told[name]) return false
  return Boolean(told.elicitation?.url || !wanted.elicitation?.url)
}

/** An error if a server's questions need what the client lacks or the operator has not allowed. */
export function forbiddenQuestion(
  client: { era: Era; capabilities: Capabilities },
  permitted: Permitted,
  questions: RawJsonObject,
): JsonRpcReply | undefined {
  const capabilities = relayed(client.capabilities, permitted, client.era)
  for (const question of questions.values()) {
    const method = stringOf(fieldsOf(question).get('method')) ?? 'an unnamed method'
    const needed = NEEDED_FOR.get(method) ?? method
    if (NEEDED_FOR.has(method) && capabilities[needed]) continue
    const why = client.capabilities[needed] ? 'the operator has not turned on for it' : 'the client lacks'
    const data = { requiredCapabilities: { [needed]: {} } }
    return errorReply(ERROR.missingCapability, `The server asked for ${needed}, which ${why}.`, data)
  }
  return undefined
}
