import { expect, test } from 'vitest'
import { ToolClasses } from '#metegate/doors/mcp/classify'
import { JsonObject } from '#metegate/grants/json'

const rules = (...tools: string[]) => tools.map((tool) => ({ tool }))
const classes = new ToolClasses('desk', {
  read: rules('get_*', 'drop_cache', 'note', 'Purge', ...Array.from({ length: 1000 }, (_, n) => `tool_${n}`)),
  write: rules('get_lock', 'note'),
  irreversible: rules('drop_*', 'purge'),
})

test.each([
  ['tool_999', 'read'],
  ['tool_1000', 'irreversible'],
  ['get_page', 'read'],
  ['get_lock', 'write'],
  ['note', 'write'],
  ['drop_cache', 'irreversible'],
])('among named and wildcard rules the strictest wins: %s is %s', (tool, kind) => {
  expect(classes.of(tool, new JsonObject())).toBe(kind)
  expect(classes.possible(tool)).toEqual([kind])
})

test('a change of case escapes no strict rule, and earns no mild one', () => {
  const kinds = ['get_LOCK', 'Purge', 'TOOL_1'].map((tool) => classes.of(tool, new JsonObject()))
  expect(kinds).toEqual(['write', 'irreversible', 'irreversible'])
})
