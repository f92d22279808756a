import { expect, onTestFinished, test } from 'vitest'
import { consent, HostedServer } from '../doors/mcp/hosted.ts'
import { CLI } from '../support/gateway.js'
import { findProgram, lacks } from '../support/programs.js'
import { Project } from './project.js'

const PAGE = /http:\S+\/authorize\S+(?=\s)/

function newProject(config?) {
  const project = new Project(config)
  onTestFinished(() => project.close())
  return project
}

test('a login takes its answer from a browser here, or pasted from one elsewhere, and a logout ends it', async () => {
  const server = await HostedServer.start()
  const project = newProject({ tools: { wiki: { url: server.url, read: ['whoami'] } } })
  const local = project.start(['login', 'wiki'])
  const answer = await consent((await local.printed(PAGE))[0])
  expect((await fetch(new URL('/favicon.ico', answer))).status).toBe(404)
  expect(await (await fetch(answer)).text()).toContain('go back to the terminal')
  expect(await local.done).toMatchObject({
    code: 0,
    stdout: 'The gateway is signed in to wiki, with the scope read.\n',
  })

  const remote = project.start(['login', 'wiki', '--scope', 'write'])
  const [page] = await remote.printed(PAGE)
  remote.child.stdin.write(`${page.replace('state=', 'other=')}\n`)
  await remote.printed(/not the answer/)
  remote.child.stdin.write(` "${(await consent(page)).replace('http://', '')}"\r\n`)
  expect(await remote.done).toMatchObject({ code: 0, stdout: expect.stringContaining('scope read write') })

  expect(await project.json(['check', '--tools'])).toMatchObject({ warnings: [] })
  expect((await project.cli(['logout', 'wiki'])).stdout).toBe('The gateway is signed out of wiki.\n')
  expect((await project.cli(['login'])).stdout).toMatch(/wiki +none/)
})

test('without a terminal, init leaves a server that needs a login in its host, and names the command', async () => {
  const project = newProject()
  project.write('.mcp.json', JSON.stringify({ mcpServers: { wiki: { url: (await HostedServer.start()).url } } }))
  const { stdout } = await project.cli(['init', '--yes'])
  expect(stdout).toMatch(/Leave these in the host.*\n {2}wiki: it needs a login. Run `metegate login wiki`/)
  expect(stdout).not.toMatch(/replace|"wiki":/)
})

test.skipIf(lacks(findProgram('script'), 'script (apt install bsdutils)'))(
  'at a terminal, init offers the login, keeps it, and takes the server over',
  async () => {
    const project = newProject()
    project.write('.mcp.json', JSON.stringify({ mcpServers: { wiki: { url: (await HostedServer.start()).url } } }))
    const init = project.spawn('script', ['-qec', `${process.execPath} ${CLI} init --yes`, '/dev/null'])
    await init.printed(/Sign the gateway in now/)
    init.child.stdin.write('\n')
    init.child.stdin.write(`${await consent((await init.printed(PAGE))[0])}\n`)
    expect(await init.done).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/replace the servers.*"wiki": \{/s),
    })
    expect(project.read('metegate.yaml')).toContain('read: [whoami]')
    project.configure(project.read('metegate.yaml'))
    expect(await project.json(['login'])).toMatchObject([{ server: 'wiki', status: 'active' }])
  },
)
