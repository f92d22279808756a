import fc from 'fast-check'
import { expect, test } from 'vitest'
import { PerGrantCache } from '#metegate/doors/mcp/per-grant-cache'
import { Listing } from '#metegate/doors/mcp/upstream/listing'

test('a search among sorted resources finds the likeness that trying each of them would', () => {
  const uri = fc.string({ unit: fc.constantFrom('a', 'b', '/'), maxLength: 6 })
  const listingOf = (uris) => new Listing('resources', [JSON.stringify(uris.map((one) => ({ uri: one })))])
  const property = fc.property(fc.array(uri), uri, (listed, wanted) => {
    const tried = listed.map((one) => listingOf([one]).likeness(wanted))
    expect(listingOf(listed).likeness(wanted)).toBe(Math.max(0, ...tried))
  })
  fc.assert(property, { seed: 1 })
})

test('a grant at its bound loses what it used least recently, and no other grant finds or loses anything', () => {
  const dropped = []
  const owned = new PerGrantCache({ total: 10, perGrant: 2 }, (value) => dropped.push(value))
  owned.set('other', 'x', 'x')
  for (const id of ['a', 'b']) owned.set('grant', id, id)
  expect([owned.get('grant', 'a'), owned.get('other', 'a')]).toEqual(['a', undefined])
  owned.set('grant', 'c', 'c')
  owned.delete('c')
  expect([dropped, owned.of('grant'), owned.of('other')]).toEqual([['b'], ['a'], ['x']])
})
