/** Finds the server behind a name or a URI. */
import type { Exchange } from './downstream/exchange.js'
import { gather } from './gather.js'
import { splitName } from './names.js'
import { ERROR, errorReply } from './protocol.js'
import { type Fields, stringOf } from './raw-json.js'
import { Listing } from './upstream/listing.js'
import type { Server } from './upstream/server.js'

export interface Route {
  server: Server
  /** The name or URI, as the server knows it. */
  name: string
  /** The subject, under that name. */
  named: Fields
}

type Routed = Route | { error: Fields }

/** The server need not be in the grant's scope: the gate refuses such a call, and records it. */
export function route(
  exchange: Exchange,
  kind: 'tools' | 'prompts' | 'resources',
  subject: Fields,
): Routed | Promise<Routed> {
  const { view } = exchange
  const key = kind === 'resources' ? 'uri' : 'name'
  const given = stringOf(subject.get(key))
  if (given === undefined) return errorReply(ERROR.invalidParams, `The request needs a ${key}.`)
  const only = view.only === undefined ? undefined : view.configured(view.only)
  if (only !== undefined) return { server: only, name: given, named: subject }
  if (kind === 'resources') return routeUri(exchange, given, subject)

  const split = view.only === undefined ? splitName(given) : undefined
  const server = split && view.configured(split.server)
  if (split === undefined || server === undefined) {
    return errorReply(ERROR.invalidParams, `Nothing is named ${JSON.stringify(given)}. See ${kind}/list.`)
  }
  const to = (name = split.name): Route => ({ server, name, named: new Map(subject).set('name', JSON.stringify(name)) })
  return split.mayBeAltered && view.covers(server) ? originalName(exchange, server, kind, given).then(to) : to()
}

async function originalName(
  { view, client }: Exchange,
  server: Server,
  kind: 'tools' | 'prompts',
  joined: string,
): Promise<string | undefined> {
  if ((await view.ended()) !== undefined) return undefined
  const { found } = await gather(view, client, (link) => link.catalogue.recall(kind, client), [server])
  return found[0]?.[1].original(server.name, joined)
}

/**
 * URIs are never rewritten, so links in results keep working. One goes to the server that lists it, or else to the
 * one whose resources and templates have the longest start in common with it.
 */
async function routeUri(exchange: Exchange, uri: string, named: Fields): Promise<Routed> {
  const { servers } = exchange.view
  const server = servers.length < 2 ? servers[0] : await likeliest(exchange, uri, servers)
  return server ? { server, name: uri, named } : errorReply(ERROR.legacyResourceNotFound, 'Resource not found', { uri })
}

async function likeliest({ view, client }: Exchange, uri: string, servers: Server[]): Promise<Server | undefined> {
  const { found } = await gather(
    view,
    client,
    async ({ greeting, catalogue }) => {
      if (greeting.capabilities.resources === undefined) return [-1]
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
