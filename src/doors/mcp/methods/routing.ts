/** Finds the server behind a name or a URI. */
import type { ClientRequest } from '../downstream/client-request.js'
import { splitName } from '../protocol/names.js'
import { ERROR, errorReply } from '../protocol/protocol.js'
import { type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import { Listing } from '../upstream/listing.js'
import type { McpServer } from '../upstream/server.js'
import { fanOut } from './fan-out.js'

export interface CallRoute {
  server: McpServer
  /** The name or URI, as the server knows it. */
  name: string
  /** The subject, under that name. */
  named: RawJsonObject
}

type Routed = CallRoute | { error: RawJsonObject }

/** The server need not be in the grant's scope: the gate refuses such a call, and records it. */
export async function route(
  exchange: ClientRequest,
  kind: 'tools' | 'prompts' | 'resources',
  subject: RawJsonObject,
): Promise<Routed> {
  const { scope } = exchange
  const key = kind === 'resources' ? 'uri' : 'name'
  const given = stringOf(subject.get(key))
  if (given === undefined) return errorReply(ERROR.invalidParams, `The request needs a ${key}.`)
  const only = scope.serverName === undefined ? undefined : scope.configured(scope.serverName)
  if (only !== undefined) return { server: only, name: given, named: subject }
  if (kind === 'resources') return routeUri(exchange, given, subject)

  const split = scope.serverName === undefined ? splitName(given) : undefined
  const server = split && scope.configured(split.server)
  if (split === undefined || server === undefined) {
    return errorReply(ERROR.invalidParams, `Nothing is named ${JSON.stringify(given)}. See ${kind}/list.`)
  }
  const needsLookup = split.mayBeAltered && scope.covers(server)
  const name = (needsLookup ? await originalName(exchange, server, kind, given) : undefined) ?? split.name
  return { server, name, named: new Map(subject).set('name', JSON.stringify(name)) }
}

async function originalName(
  { scope, client }: ClientRequest,
  server: McpServer,
  kind: 'tools' | 'prompts',
  joined: string,
): Promise<string | undefined> {
  if ((await scope.ended()) !== undefined) return undefined
  const { found } = await fanOut(scope, client, (link) => link.lists.recall(kind, client), [server])
  return found[0]?.[1].original(server.name, joined)
}

/**
 * URIs are never rewritten, so links in results keep working. One goes to the server that lists it, or else to the
 * one whose resources and templates have the longest start in common with it.
 */
async function routeUri(exchange: ClientRequest, uri: string, named: RawJsonObject): Promise<Routed> {
  const { servers } = exchange.scope
  const server = servers.length < 2 ? servers[0] : await likeliest(exchange, uri, servers)
  return server ? { server, name: uri, named } : errorReply(ERROR.legacyResourceNotFound, 'Resource not found', { uri })
}

async function likeliest(
  { scope, client }: ClientRequest,
  uri: string,
  servers: McpServer[],
): Promise<McpServer | undefined> {
  const { found } = await fanOut(
    scope,
    client,
    async ({ serverInfo, lists: catalogue }) => {
      if (serverInfo.capabilities.resources === undefined) return [-1]
      const lists = await Promise.all([
        catalogue.recall('resources', client),
        catalogue.recall('resourceTemplates', client),
      ])
      return lists.map((listing) => (listing instanceof Listing ? listing.likeness(uri) : 0))
    },
    servers,
  )
  const best = Math.max(0, ...found.flatMap(([, scores]) => scores))
  return found.find(([, scores]) => scores.includes(best))?.[0]
}
