import type { Duplex } from 'node:stream'
import type { Draw } from '../gate/draw.js'
import { UPSTREAM_STALL_MS } from '../http/server/read-ahead.js'

/** Joins two sockets, counting the bytes of both directions. When either closes, so does the other. */
export function splice(client: Duplex, upstream: Duplex, draw: Draw | undefined): void {
  // While the upstream does not read, neither do we, and so we would never see the client leave.
  const stalled = setTimeout(() => upstream.writableLength > 0 && client.destroy(), UPSTREAM_STALL_MS).unref()
  // A pump that is waiting for the upstream to read would not notice that the client has closed.
  client.once('close', () => {
    clearTimeout(stalled)
    upstream.destroy()
  })
  pump(client, upstream, draw, stalled)
  pump(upstream, client, draw)
}

/** Copies one direction, with backpressure. Each write restarts the `stalled` timer. */
async function pump(from: Duplex, to: Duplex, draw: Draw | undefined, stalled?: NodeJS.Timeout): Promise<void> {
  const write = (chunk: Buffer): Promise<unknown> => new Promise((written) => to.write(chunk, written))
  try {
    for await (const chunk of from.iterator({ destroyOnReturn: false })) {
      if (!(await (draw?.countBytes(chunk.length) ?? true))) break
      stalled?.refresh()
      await write(chunk)
    }
    to.end(() => to.destroy())
  } catch {
    // Either side may reset its connection, which ends the other side too.
    to.destroy()
  }
}
