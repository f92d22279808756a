import { readdirSync, rmSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { blocksOf } from '../docs/pages.js'
import { run, scratchDir } from '../support/gateway.js'

test('`npm start` goes through each door, runs out, is approved and revoked, and verifies its ledger', async () => {
  const dir = scratchDir()
  onTestFinished(() => rmSync(dir, { recursive: true }))
  const env = { TMPDIR: dir, NODE_DISABLE_COMPILE_CACHE: '1', npm_config_update_notifier: 'false' }
  const { code, stdout, stderr } = await run('npm', ['start', '--silent'], { env })
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' })
  for (const line of [
    /✓ anthropic\/claude-opus-4-6 +cost \$0.90, \$4.10 left/,
    /✗ anthropic\/claude-opus-4-6 +exhausted at allow.think.usd/,
    /The provider's own bill is \$4.94/,
    /✓ desk.get_ticket 812 +My teapot came cracked/,
    /✓ GET billing\/whoami +your key is \[redacted\]/,
    /✓ GET carrier\/track\/1042 +box dented in transit \(from the cache\)/,
    /✗ GET carrier\/internal\/claims +robots_disallowed/,
    /✓ the same, with its workload identity +breakage is refunded in full/,
    /✗ GET billing\/orders\/1046 +exhausted/,
    /The billing server saw 4 requests/,
    /✓ the held call goes on +refunded \$40/,
    /✗ the stream is cut/,
    /draw +tools +GET billing\/events +cut/,
    /refuse +tools +tools\/call desk.get_ticket +revoked/,
    /The ledger verifies/,
  ]) {
    expect(stdout).toMatch(line)
  }
  const excerpt = blocksOf('README.md', 'text')[1].text.trimEnd().split('\n')
  expect(excerpt.filter((line) => !stdout.replace(/g_\w{21}/g, 'GRANT').includes(line))).toEqual([])
  expect(readdirSync(dir)).toEqual([])
})
