// The rules by which replies share memory, on a fake clock.
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { ReplyMemory } from '#metegate/http/reply-memory'

const MIB = 2 ** 20

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

/** An upstream that has sent `size` bytes of a message. */
function upstream(memory, size) {
  const [cut, resume] = [vi.fn(), vi.fn()]
  const reading = memory.reading(cut)
  return { cut, resume, reading, flows: reading.grow(size, resume) }
}

function client(memory, size) {
  const cut = vi.fn()
  const undelivered = memory.undelivered(cut)
  undelivered.add(size)
  return { cut, undelivered }
}

test('half-read messages that fill the memory take turns to finish', () => {
  const memory = new ReplyMemory()
  const upstreams = Array.from({ length: 8 }, () => upstream(memory, 4 * MIB))
  const flows = upstreams.map(({ reading, resume }) => reading.grow(64 * MIB, resume))
  expect(flows).toEqual([true, ...Array(7).fill(false)])
  for (const [index, { reading }] of upstreams.entries()) {
    expect(upstreams.filter(({ resume }) => resume.mock.calls.length > 0)).toHaveLength(index)
    reading.release()
    vi.advanceTimersByTime(1)
  }
})

test('an upstream that stalls in a large message is cut off only once another has waited for it', () => {
  const memory = new ReplyMemory()
  const stalled = upstream(memory, 40 * MIB)
  vi.advanceTimersByTime(60_000)
  const next = upstream(memory, 40 * MIB)
  vi.advanceTimersByTime(9000)
  expect([next.flows, stalled.cut.mock.calls.length]).toEqual([false, 0])
  vi.advanceTimersByTime(1001)
  expect(stalled.cut).toHaveBeenCalledOnce()
  expect(next.resume).toHaveBeenCalledOnce()
})

test('a client that reads slowly keeps its reply while others wait, and one that trickles does not', () => {
  const memory = new ReplyMemory()
  const [slow, trickling] = [client(memory, 64 * MIB), client(memory, 20 * MIB)]
  const next = upstream(memory, 60 * MIB)
  for (let second = 0; second < 60; second++) {
    slow.undelivered.moved(50_000)
    trickling.undelivered.moved(100)
    vi.advanceTimersByTime(1000)
  }
  expect(trickling.cut).toHaveBeenCalledOnce()
  expect(slow.cut).not.toHaveBeenCalled()
  expect(next.resume).not.toHaveBeenCalled()
  slow.undelivered.release()
  vi.advanceTimersByTime(1)
  expect(next.resume).toHaveBeenCalledOnce()
})

test('past 256 MiB of unread copies, the client that is furthest behind is cut off at once', () => {
  const memory = new ReplyMemory()
  const clients = [15, ...Array(25).fill(10)].map((size) => client(memory, size * MIB))
  expect(clients.filter(({ cut }) => cut.mock.calls.length > 0)).toEqual([clients[0]])
})
