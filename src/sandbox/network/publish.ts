import { once } from 'node:events'
import { createServer, type Socket } from 'node:net'
import { messageOf } from '../../syntax/messages.js'
import type { Launcher } from '../launcher.js'
import { LOOPBACK_ADDRESS } from './resolver.js'
import { joinSockets, MAX_CONNECTIONS } from './splice.js'

/** A port of the sandbox, and the port of this machine's loopback address at which it is shown. */
export interface PublishedPort {
  outside: number
  inside: number
}

/** Shows a port of the sandbox on this machine, until the sandbox's program ends. */
export async function publishPort(launcher: Launcher, { outside, inside }: PublishedPort): Promise<void> {
  const clients = new Set<Socket>()
  const server = createServer({ pauseOnConnect: true }, async (client) => {
    clients.add(client)
    client.on('error', () => client.destroy()).once('close', () => clients.delete(client))
    const served = await launcher.connect(inside)
    if (served === undefined) client.destroy()
    else joinSockets(client, served)
  })
  server.maxConnections = MAX_CONNECTIONS
  try {
    await once(server.listen(outside, LOOPBACK_ADDRESS), 'listening')
  } catch (error) {
    throw new Error(
      `Port ${outside} cannot be published (${messageOf(error)}). Show it at another with --publish OTHER:${inside}.`,
    )
  }
  void launcher.exited.then(() => {
    server.close()
    for (const client of clients) client.destroy()
  })
}
