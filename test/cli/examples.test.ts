import { readFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { freePort, send } from '../support/http.js'
import { findProgram, lacks } from '../support/programs.js'
import { Project } from './project.js'

/** The example's config and its stand-in server, on free ports. */
async function startExample(name, [program, server], env) {
  const port = String(await freePort())
  const file = (script) => resolve('examples', name, script)
  const config = readFileSync(file('metegate.yaml'), 'utf8')
    .replaceAll(/94[12]0/g, port)
    .replace('9411', '0')
  const project = new Project(config, env)
  const origin = project.spawn(program, [file(server), port])
  onTestFinished(() => project.close().finally(() => origin.child.kill()))
  await origin.printed(/ is at /)
  return { project, origin, file, url: `http://127.0.0.1:${port}` }
}

test('docs-site: a person reads freely, and an agent only as far as its contract goes', async () => {
  const { project, origin, file } = await startExample('docs-site', ['node', 'docs.js'])
  await project.spawn('node', [file('identity.js')]).done
  await project.serve()
  const site = project.presence.sites.docs
  const browser = { 'user-agent': 'Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0' }
  expect((await send(`${site}/docs/faq`, { headers: browser })).text).toBe('The page /docs/faq')

  expect(await project.spawn('node', [file('agent.js'), site]).done).toMatchObject({
    stderr: '',
    stdout: `The page /docs/install
out_of_scope: /internal/roadmap
The page /docs/config
The page /docs/api
exhausted: /docs/faq
`,
  })
  await origin.printed(/\/docs\/faq a visitor\n\/docs\/install lab:team-a\/indexer/)
})

test.skipIf(lacks(findProgram('python3') && findProgram('bwrap'), 'python3 and bubblewrap'))(
  'python-agent: with no key and no SDK it reads, waits its turn, and stops at its budget',
  async () => {
    const { project, file, url } = await startExample('python-agent', ['python3', 'weather.py'], {
      WEATHER_KEY: 'example-weather-key',
    })
    const { stdout, stderr } = await project.cli(['run', '--', 'python3', file('agent.py'), url])
    expect(stdout).toBe(`The key is not here
Forecasts left: 3
Lima sunny
Oslo sunny
Pune sunny
Stopping at Suva: exhausted
`)
    expect(stderr).toMatch(/forecasts +read +3 calls/)
  },
)
