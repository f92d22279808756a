/** Finds the server behind a name or a URI. */
import type { Client } from './call.js'
import { gather } from './lists.js'
import { joinedName, splitName } from './names.js'
import type { Listing, ListKind } from './upstream/catalogue.js'
import type { Link } from './upstream/link.js'
import type { Server } from './upstream/server.js'
import type { Failure } from './upstream/wire.js'
import type { View } from './view.js'

export interface Route {
  server: Server
  /** As the server knows it. */
  name: string
}

/** The server need not be in the grant's scope: the gate refuses such a call, and records it. */
export function routeName(
  view: View,
  client: Client,
  kind: 'tools' | 'prompts',
  shownAs: string,
): Route | Promise<Route> | undefined {
  const split = view.only === undefined ? splitName(shownAs) : { server: view.only, name: shownAs, mayBeAltered: false }
  const server = split && view.configured(split.server)
  if (split === undefined || server === undefined) return undefined
  const route = { server, name: split.name }
  return split.mayBeAltered && view.servers.includes(server) ? lookUp(view, client, kind, route, shownAs) : route
}

async function lookUp(view: View, client: Client, kind: ListKind, guess: Route, shownAs: string): Promise<Route> {
  if ((await view.ended()) !== undefined) return guess
  const { server } = guess
  const { found } = await gather(view, client, (link) => known(link, kind, client), [server])
  const names = found.flatMap(([, listing]) => [...listing.keys()])
  return { server, name: names.find((name) => joinedName(server.name, name) === shownAs) ?? guess.name }
}

/**
 * URIs are never rewritten, so links in results keep working. One goes to the server that lists it, or else to the
 * one whose resources and templates have the longest start in common with it.
 */
export async function routeUri(view: View, client: Client, uri: string): Promise<Route | undefined> {
  const [first, second] = view.only === undefined ? view.servers : [view.configured(view.only)]
  if (second === undefined) return first && { server: first, name: uri }

  const { found } = await gather(view, client, async (link) => {
    const listings = await Promise.all([known(link, 'resources', client), known(link, 'resourceTemplates', client)])
    const uris = listings.flatMap((listing) => (listing instanceof Map ? [...listing.keys()] : []))
    return { offers: link.greeting.capabilities.resources !== undefined, uris }
  })
  let best: { server: Server; score: number } | undefined
  for (const [server, { offers, uris }] of found) {
    const score = uris.reduce((most, listed) => Math.max(most, likeness(listed, uri)), 0)
    if (offers && score > (best?.score ?? -1)) best = { server, score }
  }
  return best && { server: best.server, name: uri }
}

function likeness(listed: string, uri: string): number {
  if (listed === uri) return Number.POSITIVE_INFINITY
  let shared = 0
  while (shared < uri.length && listed[shared] === uri[shared]) shared++
  // A template that fits up to its first variable is a better sign than any near miss.
  return listed[shared] === '{' ? uri.length + shared : shared
}

export function known(link: Link, kind: ListKind, client: Client): Listing | Promise<Listing | Failure> {
  return link.catalogue.peek(kind) ?? link.catalogue.read(kind, client)
}
