// Single sign-on in real Chromium, against oidc-provider.
import { generateKeyPairSync } from 'node:crypto'
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { send, startOrigin } from '../support/http.js'
import { lacks } from '../support/programs.js'
import { STORES } from '../support/stores.js'
import { CHROMIUM, flawsOf, launch, newTab, visit } from './browser.js'
import { CLIENT, startProvider } from './identity-provider.js'

const ACCOUNTS = {
  1: { email: 'Ana@example.com', email_verified: true, groups: ['red-leads', 'zeta-staff'] },
  2: { email: 'ben@example.com', groups: ['red-leads', 'red-auditors'] },
  3: { email: 'cy@example.com', groups: ['canteen'] },
  4: { email: 'dee@example.com', groups: ['red-leads'] },
}
const RULES = [
  { when: "'red-leads' in claims.groups", role: 'approver', group: 'leads', profiles: 'red-*' },
  { when: "'red-auditors' in claims.groups", role: 'auditor', profiles: 'red-*' },
  { when: "'zeta-staff' in claims.groups", role: 'approver', profiles: 'zeta-*' },
]

// The last store is PostgreSQL where there is one, so that a second node can take part.
describe.skipIf(lacks(CHROMIUM, 'chromium'))('single sign-on', { timeout: 60_000 }, () => {
  const store = STORES.at(-1)
  let browser, provider, origin, gateway, peer, config
  let calls = 0

  beforeAll(async () => {
    ;[browser, provider, origin] = await Promise.all([launch(), startProvider(ACCOUNTS), startOrigin()])
    const job = { allow: { pay: { class: 'irreversible', apis: ['shop'], approve: { quorum: 2, from: 'leads' } } } }
    config = (oidc?) => ({
      admin: { oidc: { issuer: provider.url, ...CLIENT, roles: RULES, ...oidc } },
      approval_wait: '0s',
      apis: { shop: { url: origin.url, irreversible: ['POST /'] } },
      profiles: { 'red-job': job, 'zeta-job': job },
    })
    gateway = await startGateway(config(), { store })
    peer = store === 'postgres' ? await startGateway(config(), { join: gateway }) : gateway
    provider.open(`${gateway.adminUrl}/console/callback`)
  })

  afterEach(async () => {
    const faults = browser.contexts().flatMap((context) => context.pages().flatMap((page) => page.faults))
    await Promise.all(browser.contexts().map((context) => context.close()))
    expect(faults.filter((fault) => !fault.startsWith(provider.url))).toEqual([])
  })

  afterAll(async () => {
    await Promise.all([browser?.close(), ...[...new Set([gateway, peer])].map((node) => node?.close())])
    provider.close()
    origin.close()
  })

  async function signIn(account, path = '') {
    const page = await newTab(browser, gateway)
    await page.goto(`/console/${path}`)
    await page.getByRole('button', { name: `Sign in with ${provider.host}` }).click()
    await page.locator('[name=account]').fill(String(account))
    await page.keyboard.press('Enter')
    return page
  }
  const sees = (page, text) => page.getByText(text).first().waitFor()
  async function sessionOf(page) {
    await page.getByRole('navigation').waitFor()
    return page.evaluate(() => localStorage.getItem('metegate.session'))
  }
  async function ask(profile) {
    const { token } = await gateway.issue(profile, { agent: `${profile}-agent` })
    return (await gateway.send('/api/shop/', { token, json: { call: ++calls } })).json.approval
  }
  const approve = async (id, token) => (await peer.admin(`/v1/approvals/${id}/approve`, { token, json: {} })).json
  async function reload(oidc?) {
    for (const node of [gateway, peer]) node.configure(config(oidc))
    await gateway.succeed('/v1/reload', { json: {} })
  }

  test('leads back to the approval that was asked for, and a person with a token too counts once', async () => {
    const id = await ask('red-job')
    const page = await signIn(1, `approvals/${id}`)
    await page.getByRole('button', { name: 'Approve', exact: true }).click()
    await expect
      .poll(async () => (await gateway.succeed(`/v1/approvals/${id}`)).approved_by)
      .toEqual(['Ana@example.com'])
    for (const name of ['ana', 'ana@example.com']) {
      const { token } = await gateway.succeed('/v1/users', { json: { name, roles: ['approver'], groups: ['leads'] } })
      expect((await approve(id, token)).detail).toMatch(/^Ana@example.com has approved this, and counts as the same/)
      expect((await peer.admin('/v1/approvals/count', { token })).json).toEqual({ pending: 1, awaiting_you: 0 })
    }
    ACCOUNTS[1].email = 'ana.married@example.com'
    expect(await approve(id, await sessionOf(await signIn(1)))).toMatchObject({ code: 'conflict' })
    expect(await approve(id, await sessionOf(await signIn(2)))).toMatchObject({
      status: 'approved',
      approved_by: ['Ana@example.com', 'ben@example.com'],
    })
    expect((await gateway.verify()).ok).toBe(true)
  })

  test('does not spare a user who has a key from signing, under any name that counts as theirs', async () => {
    const token = await sessionOf(await signIn(4))
    const key = generateKeyPairSync('ed25519').publicKey.export({ type: 'spki', format: 'pem' })
    await gateway.succeed('/v1/users', { json: { name: 'Dee', roles: ['approver'], groups: ['leads'], key } })
    expect((await approve(await ask('red-job'), token)).detail).toMatch(/has a key, and must send its signature/)
  })

  test("gives each rule's group for that rule's profiles only", async () => {
    const token = await sessionOf(await signIn(1))
    const id = await ask('zeta-job')
    expect((await peer.admin(`/v1/approvals/${id}`, { token })).json.yours).toBe(false)
    expect(await approve(id, token)).toMatchObject({ code: 'forbidden', detail: 'This needs 2 people from leads.' })
  })

  test("shows a team's auditor nothing of the other team, and no error, on every page that it is offered", async () => {
    await Promise.all([ask('red-job'), ask('zeta-job')])
    const page = await signIn(2)
    await sessionOf(page)
    const refused = []
    page.on('response', (response) => response.status() >= 400 && refused.push(response.url()))
    const links = await page.getByRole('navigation').getByRole('link').all()
    const paths = await Promise.all(links.map(async (link) => (await link.getAttribute('href')).split('/')[2]))
    expect(paths).toEqual(expect.arrayContaining(['approvals', 'overview', 'grants', 'ledger']))
    const [{ id }] = (await gateway.succeed('/v1/grants?profile=red-job')).grants
    for (const path of [...paths, `grants/${id}`, `statement/${id}`]) {
      await visit(page, path)
      if (['approvals', 'overview', 'grants', 'ledger'].includes(path)) await sees(page, 'red-job-agent')
      expect(await page.locator('body').innerText(), path).not.toContain('zeta')
    }
    await visit(page, 'hosts')
    await sees(page, 'Not part of your role')
    expect(refused).toEqual([])
  })

  test('tells someone whom no rule names, or who cancels, why they are not signed in', async () => {
    const page = await signIn(3)
    await sees(page, /No rule under admin.oidc.roles gives cy@example.com a role.*groups/)
    expect(await flawsOf(page)).toEqual([])
    await sees(await signIn('cancel'), 'access_denied: You cancelled.')
  })

  test("does not take a code from another browser's sign-in, even with that sign-in's state replaced", async () => {
    const victim = await newTab(browser, gateway)
    await victim.route('**/v1/sso/finish', (route) => route.abort())
    await victim.goto('/console/')
    await victim.getByRole('button', { name: /Sign in with/ }).click()
    await victim.locator('[name=account]').fill('2')
    const [request] = await Promise.all([victim.waitForRequest('**/v1/sso/finish'), victim.keyboard.press('Enter')])
    const { query } = request.postDataJSON()

    const stranger = await newTab(browser, gateway)
    await stranger.goto(`/console/callback${query}`)
    await sees(stranger, 'This sign-in was not started in this tab.')
    const secret = 'a secret of the stranger, which is long enough'
    const post = (step, json) => send(`${gateway.adminUrl}/v1/sso/${step}`, { json: { secret, ...json } })
    const forged = new URLSearchParams(query)
    forged.set('state', new URL((await post('start', {})).json.url).searchParams.get('state'))
    expect((await post('finish', { query })).json.detail).toMatch(/another tab or browser/)
    expect((await post('finish', { query: `?${forged}` })).json.detail).toMatch(/invalid_grant/)
  })

  test('ends on every node, with its open votes, when the person is removed', async () => {
    const token = await sessionOf(await signIn(2))
    const id = await ask('red-job')
    await approve(id, token)
    expect((await gateway.cli(['user', 'list'])).stdout).toMatch(/^ben@example.com +approver, auditor +leads +red-\*/m)
    expect((await gateway.cli(['user', 'remove', 'ben@example.com'])).code).toBe(0)
    await sessionOf(await signIn(2))
    expect((await peer.admin('/v1/me', { token })).status).toBe(401)
    expect((await gateway.succeed(`/v1/approvals/${id}`)).status).toBe('expired')
  })

  test('ends when the rules change, and says so when the provider refuses the client or is out of reach', async () => {
    const token = await sessionOf(await signIn(2))
    await reload({ client_secret: 'another-made-up-secret' })
    expect((await peer.admin('/v1/me', { token })).status).toBe(200)
    await sees(await signIn(2), /failed: .*client/)
    await reload({ roles: RULES.slice(1) })
    expect((await peer.admin('/v1/me', { token })).status).toBe(401)
    await reload({ issuer: origin.url })
    const { json } = await send(`${gateway.adminUrl}/v1/sso/start`, { json: { secret: 'x'.repeat(32) } })
    expect(json.detail).toContain(`The sign-in at ${origin.url} failed`)
    expect(gateway.log).not.toContain('made-up-secret')
  })
})
