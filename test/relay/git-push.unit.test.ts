import { expect, test } from 'vitest'
import { readPush } from '#metegate/relay/git/push'
import { httpsFormOf } from '#metegate/sandbox/git/private-config'

const [NONE, ONE, TWO] = ['0', '1', '2'].map((digit) => digit.repeat(40))

/** An empty line stands for a flush. */
function parse(...lines: string[]) {
  const packets = lines.map((line) => (line === '' ? '0000' : (line.length + 4).toString(16).padStart(4, '0') + line))
  const body = Buffer.from(packets.join(''), 'latin1')
  let at = 0
  return readPush(async (length) => {
    at += length
    return at <= body.length ? body.subarray(at - length, at) : undefined
  })
}

test('the refs and options of a push are read, past the lines of a shallow clone', async () => {
  const push = await parse(
    `shallow ${ONE}\n`,
    `${NONE} ${ONE} refs/heads/a\0 report-status push-options`,
    `${ONE} ${TWO} refs/heads/b\n`,
    `${ONE} ${NONE} refs/tags/c`,
    '',
    'ci.skip',
    '',
  )
  expect(push.refs.map(({ name, action }) => `${action} ${name}`)).toEqual([
    'create refs/heads/a',
    'update refs/heads/b',
    'delete refs/tags/c',
  ])
  expect(push.options).toEqual(['ci.skip'])
})

test.each([
  ['a name that climbs', [`${NONE} ${ONE} refs/heads/agent/../main`, '']],
  ['a name with a line break', [`${NONE} ${ONE} refs/heads/agent/a\n${ONE} ${TWO} refs/heads/main`, '']],
  ['a name that is not UTF-8', [`${NONE} ${ONE} refs/heads/agent/\xff`, '']],
  ['capabilities on a later line', [`${NONE} ${ONE} refs/heads/a`, `${NONE} ${ONE} refs/heads/b\0push-options`, '']],
  ['a signed push', ['push-cert\0report-status', 'certificate version 0.1\n', '']],
  ['commands that never end', [`${NONE} ${ONE} refs/heads/a`]],
  ['too many commands', [...Array(12_000).fill(`${NONE} ${ONE} refs/heads/a`), '']],
])('no refs are given for %s', async (_, lines) => {
  expect(await parse(...lines)).toBeUndefined()
})

test('a remote that uses SSH has an https form', () => {
  const remotes = [
    'git@example.com:team/app.git',
    'ssh://git@example.com:2222/team/app.git/',
    'ssh://git@example.com/team/app.git',
  ]
  expect(new Set(remotes.map(httpsFormOf))).toEqual(new Set(['https://example.com/team/app.git']))
  expect(['https://dev@example.com/app', '../app'].map(httpsFormOf)).toEqual([undefined, undefined])
})
