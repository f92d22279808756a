import { expect, test } from 'vitest'
import { combinedHeaders, headerIn, headerLines, isWebSocketHandshake, withHeader } from '#metegate/http/headers'

const REPEATED = ['user-agent', 'a', 'cookie', 'x=1', 'via', 'cookie', 'user-agent', 'b', 'cookie', 'y=2', 'via', 'd']

test('every line of a repeated header is read, and a value is never taken for a name', () => {
  expect(headerIn(REPEATED, 'via')).toBe('cookie, d')
  expect(headerLines(REPEATED, 'cookie')).toEqual(['x=1', 'y=2'])
  expect(headerLines(withHeader(REPEATED, 'cookie', 'z=3'), 'cookie')).toEqual(['z=3'])
})

test('a rule sees the first line of a header that is not a list, and all the lines of any other', () => {
  const combined = Object.fromEntries(combinedHeaders(REPEATED))
  expect(combined).toEqual({ 'user-agent': 'a', cookie: 'x=1; y=2', via: 'cookie, d' })
})

test.each([
  ['GET', [], true],
  ['POST', [], false],
  ['GET', ['content-length', '1'], false],
  ['GET', ['transfer-encoding', 'chunked'], false],
  ['GET', ['upgrade', 'h2c'], false],
])('an upgrade by %s with %j is a WebSocket handshake: %s', (method, more, expected) => {
  expect(isWebSocketHandshake(method, ['upgrade', 'WebSocket', 'connection', 'Upgrade', ...more])).toBe(expected)
})
