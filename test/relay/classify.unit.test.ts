import fc from 'fast-check'
import { expect, test } from 'vitest'
import { CLASSES } from '#metegate/grants/operation'
import { Refusal } from '#metegate/grants/refusal'
import { readPath } from '#metegate/grants/scope/path'
import { Classifier } from '#metegate/relay/classify'

const pathOf = (...words) =>
  fc.array(fc.constantFrom(...words), { minLength: 1, maxLength: 3 }).map((segments) => `/${segments.join('/')}`)

test('many class rules, which are looked up, give the class that a few, which are scanned, give', () => {
  const rule = fc.record({ path: pathOf('a', 'A', 'k', '%41', '%E2%84%AA', 'é', '*', 'a*', '**', '') })
  const rules = fc.record(Object.fromEntries(CLASSES.map((kind) => [kind, fc.array(rule, { maxLength: 2 })])))
  const idle = Array.from({ length: 20 }, (_, n) => ({ path: `/other/${n}` }))
  const request = pathOf('a', 'A', 'k', 'K', '%61', '%E2%84%AA', '%C3%89', 'ab', '..', '')
  const property = fc.property(rules, request, fc.constantFrom('GET', 'DELETE'), (few, target, method) => {
    const path = readPath(target)
    fc.pre(!(path instanceof Refusal))
    const classBy = (given) => new Classifier(given).classify(method, { kind: 'apis', api: 'shop', path }, undefined)
    expect(classBy({ ...few, write: [...idle, ...few.write] })).toBe(classBy(few))
  })
  fc.assert(property, { seed: 1, numRuns: 2000 })
})
