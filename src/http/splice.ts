import type { Duplex } from 'node:stream'
import type { Draw } from '../gate/draw.js'

/** Joins two sockets, counting the bytes of both directions. When either closes, so does the other. */
export function splice(client: Duplex, upstream: Duplex, draw: Draw | undefined): void {
  // A pump that waits for the origin to read would not notice by itself.
  client.once('close', () => upstream.destroy())
  pump(client, upstream, draw)
  pump(upstream, client, draw)
}

async function pump(from: Duplex, to: Duplex, draw: Draw | undefined): Promise<void> {
  const write = (chunk: Buffer): Promise<unknown> => new Promise((written) => to.write(chunk, written))
  try {
    for await (const chunk of from.iterator({ destroyOnReturn: false })) {
      if (!(await (draw?.take(chunk.length) ?? true))) break
      await write(chunk)
    }
    to.end(() => to.destroy())
  } catch {
    to.destroy()
  }
}
