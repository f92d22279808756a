import { expect, test } from 'vitest'
import { parseConfig } from '#metegate/config/load'
import { ConfigSource } from '#metegate/config/source'

const load = (entry) => parseConfig(new ConfigSource('metegate.yaml', {}, `tools:\n  ${entry}\n`))

test.each([
  ['desk: { read: [x] }', 'either a `command` or a `url`'],
  ['desk: { command: [a], url: "http://a.example" }', 'either a `command` or a `url`'],
  ['desk: { command: node server.js }', 'expected a list'],
  ['desk: { command: [] }', 'the program to run'],
  ['desk: { command: [a], headers: { a: b } }', '`headers` goes with `url`'],
  ['desk: { url: "http://a.example", env: { A: b } }', '`env` goes with `command`'],
  ['desk: { url: "http://me:pw@a.example" }', 'put credentials in `headers`'],
  ['desk: { command: [a], shard: true }', 'the nearest valid key is "shared"'],
  ['desk: { command: [a], write: [{ tool: x, when: "args." }] }', 'not valid CEL'],
  ['my__desk: { command: [a] }', 'no "__"'],
  ['metegate: { command: [a] }', "the gateway's own tools"],
])('%s is an error that gives its line and cause', (entry, cause) => {
  expect(() => load(entry)).toThrow(cause)
  expect(() => load(entry)).toThrow('metegate.yaml:2')
})

test('numbers in a command or an environment are text, and one rule stands for a list', () => {
  const { tools } = load('desk: { command: [serve, 8080], env: { DEBUG: true }, read: "get_*" }')
  expect(tools.get('desk')).toMatchObject({
    command: ['serve', '8080'],
    env: { DEBUG: 'true' },
    read: [{ tool: 'get_*' }],
  })
})
