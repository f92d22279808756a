import { Duplex } from 'node:stream'
import { MARKER_REFUSED, type MarkerRecorder } from '../../gate/markers.js'
import { MarkerScan } from './marked-writes.js'
import type { Sought } from './stream.js'
import { ClientFrames, policyClose, WebSocketRedactor } from './websocket-frames.js'

/**
 * An API's WebSocket as the client is joined to it: what the API sends has its secrets overwritten, and a message from
 * the client that holds the marker closes the connection if `refusesMarker` says so.
 */
export function redactingSocket(
  socket: Duplex,
  sought: Sought,
  recorder: MarkerRecorder,
  refusesMarker: () => Promise<boolean>,
): Duplex {
  const received = new WebSocketRedactor(sought)
  const sent = new ClientFrames()
  const scan = new MarkerScan()
  const write = async (chunk: Buffer, done: (error?: Error | null) => void): Promise<void> => {
    if (!scan.finds(sent.payloadOf(chunk)) || !(await refusesMarker())) return void socket.write(chunk, done)
    recorder.send(() => masked.push(policyClose(MARKER_REFUSED)))
    socket.destroy()
    done()
  }
  const masked: Duplex = new Duplex({
    read: () => socket.resume(),
    write: (chunk, _encoding, done) => void write(chunk, done).catch(done),
    final: (done) => socket.end(done),
    destroy: (_error, done) => {
      socket.destroy()
      done(null)
    },
  })
  socket.on('data', (chunk: Buffer) => {
    try {
      const shown = received.next(chunk)
      if (recorder.isWaiting) socket.pause()
      recorder.send(() => (masked.push(shown) ? socket.resume() : socket.pause()))
    } catch {
      // The origin sent a frame that cannot be searched for secrets, so nothing more of it passes.
      socket.destroy()
    }
  })
  socket.on('close', () => recorder.send(() => masked.push(null)))
  return masked
}
