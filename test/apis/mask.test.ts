import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Receiver, Sender } from 'ws'
import { FrameMask } from '#metegate/doors/apis/frames'
import { Mask } from '#metegate/doors/apis/mask'

const SECRETS = ['abcabcab', 'abcabcabca', 'cbcbcb'].map((secret) => Buffer.from(secret))
const text = fc
  .array(fc.constantFrom('abc', 'ab', 'a', 'cb', '\n'), { maxLength: 60, size: 'max' })
  .map((parts) => parts.join(''))
const cuts = fc.array(fc.nat(200), { maxLength: 30 })

function pieces(bytes, at) {
  const ends = [...at.toSorted((a, b) => a - b), Infinity]
  return ends.map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end))
}

/** No secret is left, and no character has changed that was not in one. */
function expectMasked(shown, original) {
  const hidden = [...original].map((_, at) =>
    SECRETS.some((secret) => original.slice(Math.max(0, at - secret.length + 1), at + secret.length).includes(secret)),
  )
  expect(shown).toHaveLength(original.length)
  for (const secret of SECRETS) expect(shown).not.toContain(String(secret))
  for (const [at, isHidden] of hidden.entries()) if (!isHidden) expect(shown[at]).toBe(original[at])
}

test('overlapping secrets are overwritten, and nothing else, wherever the stream is cut', () => {
  const property = fc.property(text, cuts, (original, at) => {
    const mask = new Mask(SECRETS)
    const bytes = Buffer.from(original)
    const shown = [...pieces(bytes, at).map((piece) => mask.next(piece, false)), mask.next(Buffer.alloc(0), true)]
    expectMasked(Buffer.concat(shown).toString(), original)
    expect(bytes.toString()).toBe(original)
  })
  fc.assert(property, { seed: 1, numRuns: 1000 })
})

test('only an end that could start a secret is held back', () => {
  const mask = new Mask([Buffer.from('sk-live-123456')])
  const next = (chunk) => mask.next(Buffer.from(chunk), false).toString()
  expect(next('data: sk-live\n\n')).toBe('data: sk-live\n\n')
  expect(next('data: sk-li')).toBe('data: ')
  expect(next('ve-123456\n\n')).toBe('[redacted]****\n\n')
})

test('what is held back does not tell a right guess at a secret from a wrong one', () => {
  const shown = (guess) =>
    new Mask([Buffer.from('sk-live-123456')]).next(Buffer.from(`echo ${guess}`), false).toString()
  for (const guess of ['sk-', 'sk7', 'sk-live-1', 'sk-live-2', 'skyscraper']) expect(shown(guess)).toBe('echo ')
  for (const other of ['first', 'sk-live-1"}', 'sk-live-1 ']) expect(shown(other)).toBe(`echo ${other}`)
})

test("a WebSocket's messages are masked across fragments, pings and packets", () => {
  const frame = (data, opcode, fin) => Sender.frame(data, { opcode, fin, mask: false, readOnly: true, rsv1: false })
  const property = fc.property(fc.array(fc.tuple(text, cuts), { maxLength: 3 }), cuts, (messages, packets) => {
    const frames = messages.flatMap(([original, at]) =>
      pieces(Buffer.from(original), at).flatMap((piece, index) => [
        ...frame(piece, index === 0 ? 1 : 0, index === at.length),
        ...frame(SECRETS[2], 9, true),
      ]),
    )
    const received = []
    const receiver = new Receiver({ allowSynchronousEvents: true })
    receiver.on('message', (data) => received.push(String(data)))
    receiver.on('ping', (data) => expect(String(data)).toBe('******'))
    const mask = new FrameMask(SECRETS)
    for (const packet of pieces(Buffer.concat(frames), packets)) receiver.write(mask.next(packet))
    expect(received).toHaveLength(messages.length)
    for (const [index, [original]] of messages.entries()) expectMasked(received[index], original)
  })
  fc.assert(property, { seed: 1, numRuns: 300 })
})

test('a compressed frame does not pass', () => {
  expect(() => new FrameMask(SECRETS).next(Buffer.from([0xc1, 1, 0]))).toThrow('compressed')
})
