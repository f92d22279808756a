import { expect, test } from 'vitest'
import { matches } from '#metegate/ledger/entry'
import { Indexer, segmentTest } from '#metegate/ledger/segment'

test.each([
  ['www.example.com:8443', true],
  ['www.example.com', true],
  ['example.com', true],
  ['ample.com', false],
  ['www.example.com:443', false],
  ['docs.example.com', false],
])('--host %s finds www.example.com:8443, in the entry and in the index: %s', (host, found) => {
  const entry = { event: 'refuse', host: 'www.example.com:8443' }
  const indexer = new Indexer(undefined)
  indexer.add(entry, 1)
  const { bloom } = indexer.endBlock({ chain: 1, seq: 5000, time: 0 })
  expect([matches(entry, { host }), segmentTest({ host })(bloom)]).toEqual([found, found])
})
