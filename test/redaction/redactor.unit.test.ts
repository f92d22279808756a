import { expect, test } from 'vitest'
import { Redactor } from '#metegate/redaction/redactor'

test('however many secrets a config has, none of them is forgotten', () => {
  const secrets = Array.from({ length: 3000 }, (_, index) => `key/${index}+end=`)
  const redactor = new Redactor()
  redactor.add(...secrets)
  redactor.add('a credential of an API')
  expect(redactor.text(`${secrets[0]} ${encodeURIComponent(secrets[1])}`)).not.toContain('key')
})
