import { afterAll, beforeAll, expect, test } from 'vitest'
import { localTimeText, readTime } from '#metegate/syntax/time'

const NOW = Date.parse('2027-01-02T03:00:00Z')
const zoneBefore = process.env.TZ

beforeAll(() => {
  process.env.TZ = 'America/New_York'
})
afterAll(() => {
  if (zoneBefore === undefined) delete process.env.TZ
  else process.env.TZ = zoneBefore
})

function read(text, edge, zone: 'local' | 'utc' = 'local') {
  const time = readTime(text, { edge, zone }, NOW)
  return time === undefined ? undefined : new Date(time).toISOString()
}

test.each([
  ['2027-01-02', '2027-01-02T05:00:00.000Z', '2027-01-03T04:59:59.999Z'],
  ['2027-03-14', '2027-03-14T05:00:00.000Z', '2027-03-15T03:59:59.999Z'],
  ['2027-01-02 9:04 AM', '2027-01-02T14:04:00.000Z', '2027-01-02T14:04:59.999Z'],
  ['2027-01-02 12:04am', '2027-01-02T05:04:00.000Z', '2027-01-02T05:04:59.999Z'],
  ['2027-01-02T21:04:05', '2027-01-03T02:04:05.000Z', '2027-01-03T02:04:05.999Z'],
  [' 9:30 ', '2027-01-01T14:30:00.000Z', '2027-01-01T14:30:59.999Z'],
  ['9 pm', '2027-01-02T02:00:00.000Z', '2027-01-02T02:00:59.999Z'],
  ['2027-01-02T09:04:05Z', '2027-01-02T09:04:05.000Z', '2027-01-02T09:04:05.000Z'],
  ['2027-01-02T09:04:05.25+05:30', '2027-01-02T03:34:05.250Z', '2027-01-02T03:34:05.250Z'],
  ['2027-01-02 UTC', '2027-01-02T00:00:00.000Z', '2027-01-02T23:59:59.999Z'],
  ['2h', '2027-01-02T01:00:00.000Z', '2027-01-02T01:00:00.000Z'],
])('%j runs from %s to %s in New York', (text, start, end) => {
  expect([read(text, 'start'), read(text, 'end')]).toEqual([start, end])
})

test("the gateway's reading does not depend on its zone", () => {
  expect(read('2027-01-02 9:04 AM', 'start', 'utc')).toBe('2027-01-02T09:04:00.000Z')
})

test.each(['', '1', 'Z', '2027-02-31', '2027-13-01', '2027-02-29 10:00', '24:00', '13:00 PM', '9:60', '2027-01-02 9'])(
  '%j is no time',
  (text) => expect(read(text, 'start')).toBeUndefined(),
)

test.each(['2027-01-02', '2027-01-02 09:04', '2027-07-02 09:04:05'])('%j is written back as it was typed', (text) => {
  for (const edge of ['start', 'end'] as const) expect(localTimeText(Date.parse(read(text, edge)), edge)).toBe(text)
})
