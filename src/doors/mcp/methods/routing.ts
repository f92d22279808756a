/** Finds the server behind the name of a tool or a prompt, or behind the URI of a resource. */
import type { ClientRequest } from '../downstream/client-request.js'
import { ERROR, errorReply, type JsonRpcError } from '../protocol/json-rpc.js'
import { splitName } from '../protocol/names.js'
import { type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import { Listing } from '../upstream/listing.js'
import type { McpServer } from '../upstream/server.js'
import { fanOut } from './fan-out.js'

export interface CallRoute {
  server: McpServer
  /** The name or URI, as the server knows it. */
  name: string
  /** The given params, with the server's own name in place of the one that the client gave. */
  params: RawJsonObject
}

/**
 * `params` holds the `name` or the `uri`. For a completion, that is the request's `ref`. The server that is found need
 * not be in the grant's scope: the gate refuses such a call, and records it.
 */
export async function route(
  request: ClientRequest,
  kind: 'tools' | 'prompts' | 'resources',
  params: RawJsonObject,
): Promise<CallRoute | JsonRpcError> {
  const { view, client } = request
  const key = kind === 'resources' ? 'uri' : 'name'
  const given = stringOf(params.get(key))
  if (given === undefined) return errorReply(ERROR.invalidParams, `The request needs a ${key}.`)
  const endpointServer = view.serverName === undefined ? undefined : view.configured(view.serverName)
  if (endpointServer !== undefined) return { server: endpointServer, name: given, params }
  if (kind === 'resources') {
    const server = await serverForUri(request, given)
    if (server === undefined) return errorReply(ERROR.legacyResourceNotFound, 'Resource not found', { uri: given })
    return { server, name: given, params }
  }

  const split = view.serverName === undefined ? splitName(given) : undefined
  const server = split && view.configured(split.server)
  if (split === undefined || server === undefined) {
    return errorReply(ERROR.invalidParams, `Nothing is named ${JSON.stringify(given)}. See ${kind}/list.`)
  }
  let { name } = split
  // Reading the list may start the server, which is done only for an active grant that covers it.
  if (split.mayBeAltered && view.covers(server) && (await view.checkGrant()) === undefined) {
    const { found } = await fanOut(view, client, (session) => session.lists.cachedOrRead(kind, client), [server])
    name = found[0]?.[1].originalName(server.name, given) ?? name
  }
  return { server, name, params: new Map(params).set('name', JSON.stringify(name)) }
}

/**
 * URIs are never rewritten, so that links in results keep working. A URI therefore goes to the server that lists it,
 * or else to the one whose resources and templates share the longest prefix with it.
 */
async function serverForUri({ view, client }: ClientRequest, uri: string): Promise<McpServer | undefined> {
  const { servers } = view
  if (servers.length < 2) return servers[0]
  const { found } = await fanOut(view, client, async ({ serverInfo, lists }) => {
    if (serverInfo.capabilities.resources === undefined) return []
    const reads = [lists.cachedOrRead('resources', client), lists.cachedOrRead('resourceTemplates', client)]
    return (await Promise.all(reads)).map((listing) => (listing instanceof Listing ? listing.likeness(uri) : 0))
  })
  const best = Math.max(0, ...found.flatMap(([, scores]) => scores))
  return found.find(([, scores]) => scores.includes(best))?.[0]
}
