// The `${...}` forms of a config.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import { parse } from 'yaml'
import { loadConfig } from '#metegate/config/load'
import { Project } from '../cli/project.js'
import { startGateway } from '../support/gateway.js'
import { findProgram, lacks } from '../support/programs.js'
import { STORES } from '../support/stores.js'

const SECRET = 'a secret that is long enough: a8Kd93jx'

function newProject(config, env?) {
  const project = new Project(config, env)
  onTestFinished(() => project.close())
  return project
}

/** What a value of the config comes to, beside `files`. */
function filled(value, files = {}) {
  const project = newProject({ tools: { desk: { command: ['desk', value] } } })
  for (const [name, content] of Object.entries(files)) project.write(name, content)
  return loadConfig(project.file, { ...project.env, SET: 'set', EMPTY: '' }).tools.get('desk').command[1]
}

test.each([
  ['${SET:-other}', 'set'],
  ['${UNSET:-http://a.test:80/}x', 'http://a.test:80/x'],
  ['${EMPTY:-other}', 'other'],
  ['a${UNSET:-}b', 'ab'],
  ['$${SET} $${1%.*} $${file:x} $${', '${SET} ${1%.*} ${file:x} ${'],
  ['$${A:-${SET}}', '${A:-set}'],
  ['$SET $$ {SET} $', '$SET $$ {SET} $'],
])('%s means %s', (value, meaning) => {
  expect(filled(value)).toBe(meaning)
})

test.each(['${env:SET}', '${SET:?y}', '${SET-y}', '${ SET }', '${}', '${1}', '${SET', '${file:}', '${A:-${SET}}'])(
  '%s is an error that names the line and the forms',
  (value) => {
    expect(() => filled(value)).toThrow(/metegate\.yaml:\d+: tools\.desk\.command\.1: .*\$\{file:PATH\}.*\$\$\{/)
  },
)

test('an error does not quote the text, which may be a secret', () => {
  expect(() => filled('pass${w0rd!}')).toThrow(
    expect.objectContaining({ message: expect.not.stringContaining('w0rd') }),
  )
})

test.each([SECRET, `${SECRET}\n`, `${SECRET}\r\n`, `\ufeff${SECRET} \r\n\r\n`])(
  'a file saved as %j, and named relative to the config, gives its text',
  (content) => {
    expect(filled('${file:keys/my key}', { 'keys/my key': content })).toBe(SECRET)
  },
)

test('the text of a file is a secret only by its name, its place or its form', () => {
  const env = { PGUSER: '${file:user}', PGPASSWORD: '${file:pg}', A: '${file:token.txt}', B: '${file:odd}' }
  const project = newProject({ tools: { desk: { command: ['desk', '${file:argument}'], env } } })
  const files = { user: 'postgres', pg: 'opensesame', 'token.txt': 'swordfish', odd: 'a8Kd93jx', argument: 'b7Le04ky' }
  for (const [name, text] of Object.entries(files)) project.write(name, text)
  const { values, variables } = loadConfig(project.file, project.env).secrets
  expect([new Set(values), variables]).toEqual([new Set(['opensesame', 'swordfish', 'a8Kd93jx', 'b7Le04ky']), []])
})

test('the text of a file keeps its inner lines, and is not filled in again', () => {
  expect(filled('${file:key}', { key: 'one\n${SET}\n' })).toBe('one\n${SET}')
})

test.each([
  ['missing', {}, 'there is no such file'],
  ['empty', { key: '\n' }, 'the file is empty'],
  ['in UTF-16', { key: Buffer.from('\ufeffabc', 'utf16le') }, 'save it as UTF-8'],
  ['a directory', { 'key/inner': 'abc' }, 'directory'],
])('a file that is %s is an error that names the line and the file', (_, files, cause) => {
  expect(() => filled('${file:key}', files)).toThrow(new RegExp(`yaml:\\d+: tools.* /.*/project/key: .*${cause}`))
})

test("init turns a host's forms into the config's, and keeps a default that is no secret", async () => {
  const project = newProject(undefined, { REGION: 'eu', MODE: 'fast' })
  const env = { REGION: '${env:REGION}', MODE: '${MODE:-slow}', API_TOKEN: '${DESK_TOKEN:-made-up-token}' }
  const mcpServers = {
    desk: { command: 'no-such-desk', args: ['${LEVEL:-info}', 'open ${'], env },
    reader: { command: 'no-such-desk', args: ['${file:notes.txt}'] },
  }
  project.write('.mcp.json', JSON.stringify({ mcpServers }))
  await project.cli(['init', '--from', '.mcp.json'])
  expect(project.read('metegate.yaml')).not.toContain('made-up-token')
  expect(Object.keys(parse(project.read('metegate.yaml')).tools)).toEqual(['desk'])
  expect(loadConfig(project.file, { ...project.env, MODE: undefined, LEVEL: 'debug' }).tools.get('desk')).toMatchObject(
    {
      command: ['no-such-desk', 'debug', 'open ${'],
      env: { REGION: 'eu', MODE: 'slow', API_TOKEN: 'made-up-token' },
    },
  )
})

test.skipIf(lacks(findProgram('bwrap'), 'bubblewrap'))(
  'run hides a file that the config reads, and its text',
  async () => {
    const desk = { url: 'https://desk.test', headers: { 'x-desk': '${file:desk.txt}', 'x-pin': '${file:~/pins/desk}' } }
    const project = newProject({ apis: { desk }, profiles: { job: {} } }, { COPY: SECRET })
    project.write('desk.txt', SECRET)
    project.write('notes.txt', `it is ${SECRET}`)
    project.write(join(project.home, 'pins', 'desk'), '1234')
    const { stdout } = await project.agent('cat desk.txt ~/pins/desk notes.txt; echo "[$COPY]"; echo new > desk.txt')
    expect([stdout, project.read('desk.txt')]).toEqual(['it is [redacted][]\n', SECRET])
  },
)

describe.each(STORES)('a store on %s', (store) => {
  test('that was keyed by the text of a reference opens once that text is escaped, and only then', async () => {
    const files = { key: SECRET, 'old-key': '${file:./././././key}' }
    const gateway = await startGateway({ secret: '${file:old-key}', profiles: { job: {} } }, { store, files })
    onTestFinished(() => gateway.close())
    const { id } = await gateway.issue('job')
    await gateway.stop()

    gateway.configure({ secret: readFileSync(join(gateway.dir, 'old-key'), 'utf8') })
    await expect(gateway.start()).rejects.toThrow('The secret is not the one')
    gateway.configure({ secret: '$${file:./././././key}' })
    await gateway.start()
    expect(await gateway.budget(id)).toMatchObject({ status: 'active' })
    await gateway.stop()
    expect((await gateway.cli(['ledger', 'verify'])).code).toBe(0)
  })
})
