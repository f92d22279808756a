import { expect, test } from 'vitest'
import { matches } from '#metegate/ledger/entry'
import { Indexer, segmentTest } from '#metegate/ledger/segment'
import { partial } from '../support/narrow.js'

test.each([
  ['www.example.com:8443', true],
  ['www.example.com', true],
  ['example.com', true],
  ['ample.com', false],
  ['www.example.com:443', false],
  ['docs.example.com', false],
])('--host %s finds www.example.com:8443, in the entry and in the index: %s', (host, found) => {
  const entry = { event: 'refuse' as const, host: 'www.example.com:8443' }
  const indexer = new Indexer(undefined)
  indexer.add(partial(entry), 1)
  const { bloom } = indexer.endBlock(partial({ chain: 1, seq: 5000, time: 0 }))
  expect([matches(partial(entry), { host }), segmentTest({ host })(bloom)]).toEqual([found, found])
})
