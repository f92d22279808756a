// What an operator or an approver must be able to learn and do in the console, in real Chromium. It runs against one
// node on SQLite, and against two nodes on PostgreSQL behind an HTTPS proxy.
import { readFileSync } from 'node:fs'
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest'
import { eventually } from '../support/http.js'
import { FULL_LOAD } from '../support/load.js'
import { lacks } from '../support/programs.js'
import { STORES } from '../support/stores.js'
import { CHROMIUM, flawsOf, launch, PHONE, signedIn, visit } from './browser.js'
import { startHttpsProxy } from './https-proxy.js'
import { startScene } from './scene.js'

const pay = { apis: ['billing/v1/credits'], class: 'write', cost: { usd: 'args.amount' } }
const refund = { apis: ['billing/v1/refunds'], class: 'irreversible', cost: { usd: 'args.amount' } }
const lookup = { apis: ['billing/v1/orders'] }
const PROFILES = {
  clerk: { limits: { spend: { usd: 300 } }, allow: { lookup: { ...lookup, calls: 3 }, pay, refund } },
  free: { allow: { lookup } },
  capped: { allow: { pay: { ...pay, spend: { usd: 50 } } } },
  pooled: { pool: { per: '3650d', spend: { usd: 50 } }, allow: { pay } },
  paced: { pool: { rate: '1/1h' }, allow: { lookup } },
  brief: { allow: { lookup: { ...lookup, ttl: '1s', extend: 'orchestrator' } } },
}

const button = (scope, name) => scope.getByRole('button', { name, exact: true })
const sees = (scope, text) => scope.getByText(text).first().waitFor()
const row = (page, text) => page.getByRole('row').filter({ hasText: text })
const inTheWay = (page) => page.getByRole('region', { name: 'In the way' })
const repeat = (count, work) => Promise.all(Array.from({ length: count }, (_, index) => work(index)))

async function confirm(page, verb, fields = {}) {
  await button(page, verb).first().click()
  const dialog = page.getByRole('dialog')
  for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label).fill(value)
  await button(dialog, verb).click()
  await dialog.waitFor({ state: 'detached' })
}

async function download(page, name) {
  const [file] = await Promise.all([page.waitForEvent('download'), button(page, name).click()])
  return { name: file.suggestedFilename(), text: readFileSync(await file.path(), 'utf8') }
}

describe.skipIf(lacks(CHROMIUM, 'chromium'))('operating the console', { timeout: 180_000 }, () => {
  let browser
  beforeAll(async () => {
    browser = await launch()
  })
  afterAll(() => browser?.close())

  describe.each(STORES)('on %s', (store) => {
    /** A test that runs against the fleet only at full load. */
    const slowTest = test.runIf(store === 'sqlite' || FULL_LOAD)
    let scene
    let gateway
    let proxy
    /** The operator's tab, which the tests share. */
    let page

    const signIn = (options = {}) =>
      signedIn(browser, gateway, { baseURL: proxy?.url, ignoreHTTPSErrors: true, ...options })
    const issue = (profile, agent, more = {}) => gateway.issue(profile, { agent, ...more })
    const spend = (grant, amount, path = 'credits') => scene.call(grant, path, { json: { amount } })
    const card = (text, within = page) => within.getByRole('article').filter({ hasText: text })

    beforeAll(async () => {
      proxy = store === 'postgres' ? await startHttpsProxy() : undefined
      scene = await startScene({ profiles: PROFILES, approval_wait: '0s', admin: { url: proxy?.url } }, { store })
      gateway = scene.gateway
      proxy?.upstreams.push(...scene.nodes.map(({ adminUrl }) => adminUrl))
      page = await signIn({ timezoneId: 'Asia/Kolkata' })
    })

    afterEach(async () => {
      const faults = browser.contexts().flatMap((context) => context.pages().flatMap((tab) => tab.faults.splice(0)))
      await Promise.all(browser.contexts().map((context) => context === page.context() || context.close()))
      await page.unrouteAll({ behavior: 'ignoreErrors' })
      expect(faults).toEqual([])
    })

    afterAll(async () => {
      await page?.context().close()
      proxy?.close()
      await scene?.close()
    })

    slowTest('a loop that delegates is blamed on its root, and asking again gives a new answer', async () => {
      const fleet = await repeat(20, (index) => issue('free', `even-${index}`))
      await repeat(40, (index) => scene.call(fleet[index % 20], 'orders/1'))
      const counted = (total) =>
        eventually(
          async () => (await gateway.succeed('/v1/activity')).doors.tools.allowed.reduce((a, b) => a + b) >= total,
        )
      await counted(40)
      await visit(page, 'overview?range=7d')
      await button(page, 'Why did traffic rise?').click()
      await sees(page, 'No agent stands out')

      const looper = await issue('free', 'looper')
      await repeat(60, async (index) =>
        scene.call(await scene.delegate(looper, { agent: `worker-${index}` }), 'orders/1'),
      )
      await counted(100)
      await button(page, 'Why did traffic rise?').click()
      await sees(page, /^looper made \d+% of the rise/)
      await row(page, 'looper').getByRole('link', { name: 'Entries' }).click()
      await sees(page, /^worker-\d+$/)
    })

    test('a paid refund stays approved when the agent repeats it, and the repeat warns of paying twice', async () => {
      const grant = await issue('clerk', 'repeater')
      const first = (await spend(grant, 20, 'refunds')).json.approval
      await visit(page, 'approvals')
      await button(card('repeater'), 'Approve').click()
      await sees(card('repeater'), 'It goes ahead when the agent next tries')
      expect((await spend(grant, 20, 'refunds')).status).toBe(200)
      expect((await spend(grant, 20, 'refunds')).json.approval).not.toBe(first)

      await sees(card('repeater').nth(0), 'Approved by operator. It has gone ahead.')
      await sees(card('repeater').nth(1), 'Approving this one does it a second time.')
      await page.getByRole('link', { name: 'See what came of the first' }).click()
      await page.waitForURL(`**/approvals/${first}`)
      await sees(page, 'It has gone ahead.')
      expect((await gateway.admin(`/v1/approvals/${first}/deny`, { json: {} })).code).toBe('conflict')
      await gateway.revoke(grant.id)
    })

    test('refunds that exceed the budget together warn first, and then show which was refused', async () => {
      const grant = await issue('clerk', 'generous')
      for (const amount of [200, 150]) await spend(grant, amount, 'refunds')
      await visit(page, 'approvals')
      const [large, small] = [card('spending 200 usd'), card('spending 150 usd')]
      await sees(small, 'Other requests that are waiting or approved need 200 usd.')
      await button(large, 'Approve').click()
      await sees(large, 'Approved by operator')
      await spend(grant, 200, 'refunds')
      await sees(small, 'This will be refused even if it is approved.')
      await button(small, 'Approve').click()
      await sees(small, 'It cannot go ahead.')
      expect((await spend(grant, 150, 'refunds')).code).toBe('exhausted')
      await sees(small, /was refused, so it has not been done. It needs 150 usd, and its grant has 100 usd left/)

      await small.getByRole('link', { name: 'its grant' }).click()
      await sees(page, 'A call was refused. The limit of this grant has 100 of 300 usd left, and the call needed 150')
      await confirm(page, 'Raise this limit', { usd: '350' })
      expect((await spend(grant, 150, 'refunds')).status).toBe(200)
    })

    test("a child shows its parent's spent budget, and each meter in the way has its own cure", async () => {
      const parent = await issue('clerk', 'spendthrift', { purpose: 'Close the quarter' })
      const child = await scene.delegate(parent, { agent: 'heir' })
      await spend(parent, 300)
      await repeat(3, () => scene.call(parent, 'orders/1'))
      await visit(page, 'grants?search=the quarter')
      const heir = page.locator('.grant-row').filter({ hasText: 'heir' })
      for (const text of [/^0 of 300 usd left/, 'run out', 'Nothing is left of lookup']) await sees(heir, text)

      await page.getByRole('searchbox').fill(`g_…${child.id.slice(-6)}`)
      await page.getByRole('link', { name: 'spendthrift' }).waitFor({ state: 'detached' })
      await page.getByRole('link', { name: 'heir' }).click()
      await sees(page, 'The allowance lookup of its ancestor spendthrift has 0 of 3 calls left.')
      expect(await flawsOf(page)).toEqual([])
      await confirm(page, 'Refill lookup')
      await confirm(page, 'Raise this limit', { usd: '400', Reason: 'One more' })
      await inTheWay(page).waitFor({ state: 'detached' })
      expect([(await spend(child, 5)).status, (await scene.call(child, 'orders/1')).status]).toEqual([200, 200])

      await confirm(page, 'Extend', { 'More time': '2h' })
      const ends = await Promise.all([child, parent].map(async ({ id }) => (await gateway.budget(id)).expires_at))
      expect(ends.map(Date.parse)).toEqual(Array(2).fill(Date.parse(child.expires_at) + 7_200_000))
    })

    slowTest('a meter that refused a call is in the way until that call would fit, even if it is unused', async () => {
      const parent = await issue('clerk', 'banker')
      await spend(parent, 400)
      await visit(page, `grants/${parent.id}`)
      await sees(inTheWay(page), 'The limit of this grant has 300 of 300 usd left, and the call needed 400 usd.')
      await confirm(page, 'Extend')
      await confirm(page, 'Raise this limit', { usd: '350' })
      await sees(inTheWay(page), 'has 350 of 350 usd left, and the call needed 400 usd.')

      const child = await scene.delegate(parent, { agent: 'teller', limits: { spend: { usd: 100 } } })
      await Promise.all([spend(parent, 290), spend(child, 10)])
      expect((await spend(child, 60)).code).toBe('exhausted')
      await visit(page, `grants/${child.id}`)
      await sees(inTheWay(page), 'The limit of its ancestor banker has 50 of 350 usd left')
      await confirm(page, 'Raise this limit', { usd: '1000' })
      await inTheWay(page).waitFor({ state: 'detached' })
      expect((await spend(child, 60)).status).toBe(200)
    })

    slowTest('a pool, or an allowance that is too small for the call, is named but offers no action', async () => {
      const [pooled, other, capped, paced] = await Promise.all(
        ['pooled', 'pooled', 'capped', 'paced'].map((profile) => issue(profile, profile)),
      )
      await spend(other, 40)
      await Promise.all([spend(pooled, 20), spend(capped, 70), repeat(2, () => scene.call(paced, 'orders/1'))])
      for (const [grant, text] of [
        [pooled, /pool that all grants of pooled share has 10 of 50 usd left, and the call needed 20 usd. It resets/],
        [capped, /allowance pay of this grant has 50 of 50 usd left, and the call needed 70 usd. A refill cannot/],
        [paced, /pool that all grants of paced share allows 1 call in 1 h/],
      ]) {
        await visit(page, `grants/${grant.id}`)
        await sees(inTheWay(page), text)
        expect(await page.getByRole('button', { name: /Raise|Refill/ }).count()).toBe(0)
      }
    })

    slowTest("a rate or a concurrency is raised at each grant that it stops, an ancestor's too", async () => {
      const parent = await issue('free', 'pacer', { limits: { rate: '1/1h' } })
      const child = await scene.delegate(parent, { agent: 'follower' })
      await scene.call(parent, 'orders/1')
      expect((await scene.call(child, 'orders/1')).code).toBe('rate_limited')
      await visit(page, `grants/${child.id}`)
      await sees(inTheWay(page), 'The limit of its ancestor pacer allows 1 call in 1 h')
      await confirm(page, 'Raise this limit', { rate: '100/min' })
      await inTheWay(page).waitFor({ state: 'detached' })
      expect((await scene.call(child, 'orders/1')).status).toBe(200)

      const single = await issue('free', 'single', { limits: { in_flight: 1 } })
      const headers = { authorization: `Bearer ${single.token}` }
      const stream = await fetch(`${gateway.url}/api/billing/v1/orders/stream`, { headers })
      expect((await scene.call(single, 'orders/1')).code).toBe('too_many_in_flight')
      await visit(page, `grants/${single.id}`)
      await button(inTheWay(page), 'Raise this limit').click()
      // The stream's end frees the meter, which must not take the dialog away from someone who is typing in it.
      await stream.body?.cancel()
      await sees(page, '(0 running)')
      await page.waitForResponse('**/shortages')
      await page.getByLabel('calls at once').fill('2')
      await button(page.getByRole('dialog'), 'Raise this limit').click()
      await sees(page, 'At most 2 at once')
    })

    slowTest('a limit on bytes that cut a reply off is in the way, although some of it is left', async () => {
      const grant = await issue('free', 'downloader', { limits: { bytes: 3 } })
      await scene.call(grant, 'orders/1')
      await scene.call(grant, 'orders/2').catch(() => undefined)
      await visit(page, `grants/${grant.id}`)
      await sees(inTheWay(page), 'has 1 B of 3 B left, and the call needed at least 2 B.')
      await confirm(page, 'Raise this limit', { bytes: '1MB' })
      await inTheWay(page).waitFor({ state: 'detached' })
      expect((await scene.call(grant, 'orders/2')).text).toBe('ok')
    })

    slowTest("a lapsed allowance is extended from a child's page", async () => {
      const child = await scene.delegate(await issue('brief', 'sleeper'), { agent: 'dozer' })
      await visit(page, `grants/${child.id}`)
      await sees(page, 'Lapsed')
      await confirm(page, 'Extend lookup')
      expect((await gateway.ledger({ root: child.parent, event: 'renew' })).map(({ action }) => action)).toEqual([
        'extend',
        'extend',
      ])
    })

    slowTest('a grant without limits says so, and revoking says who reads the reason', async () => {
      await visit(page, `grants/${(await issue('free', 'unbound')).id}`)
      expect(await page.locator('main').textContent()).not.toMatch(/pool's limits|limits above/)
      await button(page, 'Revoke').click()
      await page.getByLabel('Reason, for the agent').waitFor()
    })

    slowTest("an approver's own request comes before 26 of another group's, which are paged", async () => {
      const crowd = await issue('support', 'crowd')
      for (let index = 0; index < 26; index++) await scene.call(crowd, 'payouts', { json: { index } })
      const own = await issue('clerk', 'mine')
      await spend(own, 1, 'refunds')
      const { token } = await scene.user('gil', ['approver'])
      const tab = await signIn({ token, viewport: PHONE })
      await sees(tab, 'Waiting for others (26)')
      expect(await tab.locator('.count').textContent()).toBe('1')
      expect(await tab.getByRole('article').first().textContent()).toContain('mine')
      for (const turn of [2, 3]) {
        await button(tab, 'Next').click()
        await sees(tab, `Page ${turn}`)
      }
      await expect.poll(() => card('crowd', tab).count()).toBe(6)
      expect(await button(tab, 'Next').isDisabled()).toBe(true)
      const { stdout } = await gateway.cli(['approvals', 'list', '--json'], { METEGATE_USER_TOKEN: token })
      expect(JSON.parse(stdout).map(({ agent }) => agent)).toEqual(['mine', ...Array(26).fill('crowd')])
      for (const { id } of [crowd, own]) await gateway.revoke(id)
    })

    slowTest("a host's page has the command's summary and exports it, and says what a host or an API did", async () => {
      const { web, wary } = scene
      const grants = await repeat(2, (index) => issue('research', `reader-${index}`, { task: `topic-${index}` }))
      for (const [index, path] of ['a', 'b', 'c', 'members'].entries())
        await scene.fetch(grants[index % 2], `${web.url}/${path}`)
      await eventually(async () => (await gateway.ledger({ host: web.host, event: 'settle' })).length === 4)
      await visit(page, `hosts/${encodeURIComponent(web.host)}`)
      await sees(row(page, 'reader-1'), 'topic-1')
      const { name, text } = await download(page, 'Export CSV')
      const summary = JSON.parse((await gateway.cli(['ledger', '--host', web.host, '--summary', '--json'])).stdout)
      const lines = summary.map((one) =>
        Object.values(one)
          .map((value) => JSON.stringify(value))
          .join(),
      )
      expect(text.trim().split('\r\n').slice(1)).toEqual(lines)
      expect(name).toMatch(/^visits-127\.0\.0\.1-\d+-7d-20\d\d-.*\.csv$/)

      await page.getByRole('link', { name: 'Open in the ledger' }).click()
      await sees(page, `close url ${web.url}/members`)
      expect(await page.locator('main').textContent()).not.toContain('undefined')
      await scene.call(await issue('free', 'api-user'), 'orders/77')
      await visit(page, 'hosts/api%3Abilling')
      await sees(page, 'Agent and task')
      expect(await page.locator('main').textContent()).not.toMatch(/None yet|robots|No history/)
      await page.getByRole('link', { name: 'Open in the ledger' }).click()
      await sees(page, 'GET billing/v1/orders/77')
      await visit(page, 'hosts/exmaple.org')
      await sees(page, 'No agent has visited this host')
      await scene.fetch(grants[0], `${wary.url}/busy`)
      await visit(page, 'hosts')
      await sees(page, 'because it answered 429 and asked for a pause of 600 s')
    })

    test('observe mode counts every request of each visitor, whatever other sites refuse', async () => {
      const visitor = (name) => ({ headers: { 'user-agent': name } })
      const blog = (index) => `${scene.nodes[index % scene.nodes.length].sites.blog}`
      await repeat(100, (index) => gateway.site('blog', blog(index)).send('/post', visitor('QuickCrawler')))
      await repeat(12, (index) => gateway.site('blog', blog(index)).send('/post', visitor('SlowBrowser')))
      for (let round = 0; round < (FULL_LOAD ? 11 : 1); round++)
        await repeat(100, () => gateway.site('docs').send('/x'))
      await visit(page, 'sites')
      await row(page, 'QuickCrawler').getByRole('cell', { name: '100', exact: true }).waitFor()
      await row(page, 'SlowBrowser').getByRole('cell', { name: '12', exact: true }).waitFor()
    })

    slowTest('the figure beside "No valid token" leads to those entries alone', async () => {
      await scene.call(await issue('free', 'strayer'), 'customers/1')
      await gateway.send('/api/billing/v1/nameless')
      await visit(page, 'overview')
      const refused = page.locator('.panel').filter({ hasText: 'Most refused' })
      await refused.getByRole('listitem').filter({ hasText: 'No valid token' }).getByRole('link').click()
      await sees(page, 'billing/v1/nameless')
      expect(new Set(await page.locator('.entries .agent').allTextContents())).toEqual(new Set(['No valid token']))
    })

    slowTest(
      'of 111 contracts the refused one comes first, search finds any, and bars are on the first screen',
      async () => {
        const docs = gateway.site('docs')
        const oldest = await docs.contract({ job_id: 'hungry' }, { limits: { calls: 1 } })
        await gateway.revoke((await docs.contract({ job_id: 'rogue' })).id)
        await docs.contract({ job_id: 'quiet' })
        await repeat(109, () => docs.contract())
        await repeat(4, () => docs.send('/docs/a', { token: oldest.token }))
        await visit(page, 'sites')
        const first = page.locator('.workload').first()
        for (const text of ['lab:hungry', '3 refused', 'run out']) await sees(first, text)
        expect((await row(page, 'lab:rogue').boundingBox()).y).toBeLessThan(400)
        await page.getByRole('searchbox').fill('quiet')
        await sees(first, 'lab:quiet')
        expect(await page.locator('.workload').count()).toBe(1)
      },
    )

    slowTest(
      "the ledger's times are read in the user's zone, as the command reads them, and stay readable",
      async () => {
        await issue('free', 'timely')
        const [{ time }] = await gateway.ledger({ agent: 'timely' })
        const day = new Date(time).toLocaleDateString('sv', { timeZone: 'Asia/Kolkata' })
        const type = async (label, text) => {
          await page.getByLabel(label).fill(text)
          await page.keyboard.press('Enter')
        }
        await visit(page, 'ledger?agent=timely&since=2h')
        await page.waitForURL(({ searchParams }) => searchParams.get('since').endsWith('Z'))
        await type('since', '2020-01-02 9:04 AM')
        await page.waitForURL(({ searchParams }) => searchParams.get('since') === '2020-01-02T03:34:00.000Z')
        await type('until', day)
        await page.reload()
        await sees(page, 'profile free')
        expect([await page.getByLabel('since').inputValue(), await page.getByLabel('until').inputValue()]).toEqual([
          '2020-01-02 09:04',
          day,
        ])
        const { name, text } = await download(page, 'Export CSV')
        const filter = ['--agent', 'timely', '--since', '2020-01-02 9:04 AM', '--until', day]
        const printed = await gateway.cli(['ledger', 'export', '--format', 'csv', ...filter], { TZ: 'Asia/Kolkata' })
        expect([text, text.includes(time)]).toEqual([printed.stdout, true])
        expect(name).toMatch(/^ledger-agent-timely-20\d\d-.*\.csv$/)

        await type('until', '2027-02-31')
        await sees(page, '"2027-02-31" is not a time')
        expect((await gateway.cli(['ledger', '--until', '2027-02-31'])).stderr).toContain('"2027-02-31" is not a time')
      },
    )

    slowTest('"Show more" and Back keep the reader where they were', async () => {
      await repeat(55, (index) => issue('free', `many-${index}`))
      await visit(page, 'grants?search=many-')
      await button(page, 'Show more').scrollIntoViewIfNeeded()
      const position = () => page.evaluate(() => scrollY)
      const before = await position()
      await button(page, 'Show more').click()
      const last = page.locator('.grant-row').nth(54).getByRole('link')
      await last.waitFor()
      expect(await position()).toBe(before)
      await last.scrollIntoViewIfNeeded()
      const atEnd = await position()
      await last.click()
      await sees(page, 'Allowances')
      await page.goBack()
      await last.waitFor()
      expect([await position(), atEnd > 1000]).toEqual([atEnd, true])
    })

    slowTest('a hung Approve says so, and errors go when the gateway is back', async () => {
      const grant = await issue('clerk', 'patient')
      await spend(grant, 2, 'refunds')
      const tab = await signIn()
      // The console gives up after eight seconds. Here the test decides when that is.
      await tab.evaluate(() => {
        const deadline = new AbortController()
        Object.assign(window, { giveUp: () => deadline.abort() })
        addEventListener(
          'click',
          () => {
            const { timeout } = AbortSignal
            AbortSignal.timeout = () => {
              AbortSignal.timeout = timeout
              return deadline.signal
            }
          },
          { capture: true, once: true },
        )
      })
      await tab.route('**/approve', () => {})
      await button(card('patient', tab), 'Approve').click()
      await button(card('patient', tab), 'Approving…').waitFor()
      await tab.context().setOffline(true)
      await tab.evaluate(() => (window as Untyped).giveUp())
      await sees(card('patient', tab), 'The gateway did not answer, so this may or may not have been done.')
      await sees(tab, 'The gateway has not answered since')
      await tab.context().setOffline(false)
      await expect.poll(() => tab.getByRole('alert').count(), { timeout: 30_000 }).toBe(0)
      await gateway.revoke(grant.id)
    })

    test('a used link says so to someone who is signed in, and signing out offline ends the session later', async () => {
      const tab = await signIn()
      const { url } = await gateway.succeed('/v1/sign-in-links', { json: {} })
      await gateway.succeed('/v1/sessions', { token: new URL(url).hash.slice(1), json: {} })
      await tab.goto(url)
      await sees(tab, /This link has been used.* You are still signed in as operator/)

      const token = await tab.evaluate(() => localStorage.getItem('metegate.session'))
      await tab.context().setOffline(true)
      await button(tab, 'Sign out').click()
      await sees(tab, 'Your session has not ended yet')
      await tab.context().setOffline(false)
      await tab.getByRole('alert').waitFor({ state: 'detached' })
      expect((await gateway.admin('/v1/me', { token })).status).toBe(401)
    })

    test('a statement is plain, covers all that was delegated, fits a phone, and adds up after an archive', async () => {
      const root = await issue('clerk', 'chief')
      const agent = 'an-agent-whose-name-goes-on-for-far-longer-than-a-phone-is-wide'
      const sub = await scene.delegate(root, { agent, task: 'ticket-9', limits: { spend: { usd: 50 } } })
      await spend(root, 100)
      await spend(sub, 4)
      const leaf = await scene.delegate(sub, { agent: 'leaf' })
      await gateway.succeed(`/v1/approvals/${(await spend(leaf, 21, 'refunds')).json.approval}/approve`, { json: {} })
      await spend(leaf, 21, 'refunds')
      await spend(sub, 40)
      await gateway.succeed(`/v1/grants/${sub.id}/raise`, { json: { limits: { spend: { usd: 80 } } } })
      await gateway.send('/v1/grant/step-down', { token: sub.token, json: { classes: ['read'] } })
      await eventually(async () => (await gateway.ledger({ root: root.id, event: 'settle' })).length === 3)

      const tab = await signIn({ viewport: PHONE })
      await visit(tab, `statement/${sub.id}`)
      const figures = (text) => row(tab, text).locator('td.number').allTextContents()
      expect(await figures('billing/v1/refunds')).toEqual(['21 usd', '25 usd'])
      await sees(row(tab, 'billing/v1/refunds'), 'Approved by operator. Completed.')
      const texts = [
        'Too little of the budget was left',
        'from 50 to 80 usd',
        'only reading (before: all that it was given)',
      ]
      for (const text of texts) await sees(tab, text)
      expect(await tab.locator('main').textContent()).not.toMatch(/g_|a_|\bdraw|exhausted|approval_required/)
      expect(
        await tab
          .locator('td.wide')
          .first()
          .evaluate((cell) => cell.clientWidth),
      ).toBeGreaterThan(300)
      expect(await flawsOf(tab)).toEqual([])
      await visit(tab, 'grants?search=ticket-9')
      const task = await tab.locator('.grant-row').filter({ hasText: agent }).getByText('ticket-9').boundingBox()
      expect(task.x + task.width).toBeLessThan(PHONE.width)

      for (const node of scene.nodes) await node.issue('free')
      expect((await gateway.cli(['ledger', 'archive', '--before', '0s'])).code).toBe(0)
      await visit(tab, `statement/${sub.id}`)
      expect(await figures('moved to the archive')).toEqual(['25 usd', '25 usd'])
      expect((await gateway.cli(['grant', 'statement', sub.id])).stdout).toMatch(/25 usd.* moved to the archive/)
    })
  })
})
