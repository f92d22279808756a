import { readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'

/** A part imports only from those after it. */
const ORDER = [
  'cli',
  'client',
  'serve',
  'api',
  'monitor',
  'proxy',
  'doors',
  'sandbox',
  'hosts',
  'relay',
  'auth',
  'gate',
  'notify',
  'http',
  'store',
  'config',
  'redaction',
  'ledger',
  'grants',
  'admission',
  'syntax',
  'async',
]

const files = readdirSync('src', { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.ts'))
const sourceOf = (file) => readFileSync(join('src', file), 'utf8')
const imports = files.flatMap((file) =>
  [...sourceOf(file).matchAll(/(?:^(?:import|export) (type )?[^'=]*from |import\()'([^']+)'/gm)].map(
    ([, type, name]) => ({
      file,
      name,
      typesOnly: type !== undefined,
      target: name.startsWith('.') ? join(dirname(file), name) : undefined,
    }),
  ),
)
const internal = imports.filter(({ target }) => target !== undefined)
const part = (path) => path.split(/[/.]/)[0]

test('every part has a place in the order', () => {
  expect(files.filter((file) => !ORDER.includes(part(file)))).toEqual([])
  expect(internal.length).toBeGreaterThan(100)
})

test('imports run down the order', () => {
  expect(internal.filter(({ file, target }) => ORDER.indexOf(part(target)) < ORDER.indexOf(part(file)))).toEqual([])
})

test('only the demo imports the SDK, and the SDK takes only types from the server', () => {
  const ofSdk = internal.filter(({ file, target }) => part(target) === 'client' && part(file) !== 'client')
  expect(ofSdk.filter(({ file }) => !file.startsWith('cli/demo/'))).toEqual([])
  const isShared = (path) => /^(client|admission|syntax|async)\/|^http\/client\/node-request/.test(path)
  const bySdk = internal.filter(({ file, typesOnly }) => part(file) === 'client' && !typesOnly)
  expect(bySdk.filter(({ target }) => !isShared(target))).toEqual([])
})

test('doors do not import each other', () => {
  const door = (path) => /^doors\/([^/]+)/.exec(path)?.[1]
  expect(internal.filter(({ file, target }) => door(file) && door(target) && door(file) !== door(target))).toEqual([])
})

test('grants and the ledger have no I/O and no clock', () => {
  const pure = (file) => ['grants', 'ledger'].includes(part(file))
  expect(imports.filter(({ file, name }) => pure(file) && !/^(\.|node:crypto$|@bufbuild\/cel$)/.test(name))).toEqual([])
  expect(
    files.filter((file) => pure(file) && /Date\.now|new Date\(\)|performance\.|Math\.random/.test(sourceOf(file))),
  ).toEqual([])
})

test('no file imports itself through others, not even for types', () => {
  const importsByFile = new Map(files.map((file) => [file, []]))
  for (const { file, target } of internal) importsByFile.get(file).push(target.replace(/\.js$/, '.ts'))
  const cycles = []
  const visited = new Set()
  const visit = (file, path) => {
    if (path.includes(file)) cycles.push([...path.slice(path.indexOf(file)), file].join(' -> '))
    if (visited.has(file)) return
    visited.add(file)
    for (const target of importsByFile.get(file) ?? []) visit(target, [...path, file])
  }
  for (const file of files) visit(file, [])
  expect(cycles).toEqual([])
})

test("no type's name is declared twice, except for the SDK's public mirrors", () => {
  const isMirror = ({ file, name }) => part(file) === 'client' && ['Approval', 'Refusal'].includes(name)
  const declared = files
    .flatMap((file) => {
      const matches = sourceOf(file).matchAll(/^(?:export )?(?:abstract )?(?:interface|type|class|enum) (\w+)/gm)
      return [...matches].map(([, name]) => ({ file, name }))
    })
    .filter((type) => !isMirror(type))
  expect(declared.length).toBeGreaterThan(100)
  expect(declared.filter((type) => declared.some((other) => other !== type && other.name === type.name))).toEqual([])
})

test("only http/ knows Node's HTTP modules and undici, even by their types", () => {
  // Any mention in quotes counts, so `require` and a bare `import` are caught too.
  const library = /'(node:http[s2]?|undici)(\/[^']*)?'/
  expect(files.filter((file) => part(file) === 'http' && library.test(sourceOf(file))).length).toBeGreaterThan(0)
  expect(files.filter((file) => part(file) !== 'http' && library.test(sourceOf(file)))).toEqual([])
  expect(sourceOf('http/message.ts')).not.toMatch(library)
})

test("only the server's own folder can reach the objects behind a request or a response", () => {
  const ofAdapter = internal.filter(({ target }) =>
    /^http\/server\/(connection|response|request-body)\.js$/.test(target),
  )
  expect(ofAdapter.length).toBeGreaterThan(0)
  expect(ofAdapter.filter(({ file }) => !file.startsWith('http/server/'))).toEqual([])
})

test('http/ knows nothing of the gate', () => {
  expect(internal.filter(({ file, target }) => part(file) === 'http' && part(target) === 'gate')).toEqual([])
})
