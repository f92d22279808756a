import type { Socket } from 'node:net'
import { pipeline } from 'node:stream'

/** Bounds the descriptors that one confined program can use up in the process that relays for it. It is a round guess. */
export const MAX_CONNECTIONS = 4096

/** Joins a client to a server in both directions. Either may finish sending before the other. */
export function joinSockets(client: Socket, server: Socket): void {
  for (const socket of [client, server]) socket.setNoDelay().allowHalfOpen = true
  // A reply that was cut must not look complete, so a reset is passed on as one.
  server.once('error', () => client.destroyed || client.resetAndDestroy())
  pipeline(client, server, () => undefined)
  pipeline(server, client, () => undefined)
}
