// The console in real Chromium, against a real gateway.
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { eventually, freePort, open, startOrigin } from '../support/http.js'
import { lacks } from '../support/programs.js'
import { CHROMIUM, DESKTOP, flawsOf, launch, newTab, PHONE, signedIn, visit } from './browser.js'
import { populate, startScene } from './scene.js'

describe.skipIf(lacks(CHROMIUM, 'chromium'))('the console', { timeout: 180_000 }, () => {
  let browser
  let scene
  let gateway
  let cast
  const notices = []
  let webhook

  beforeAll(async () => {
    webhook = await startOrigin(async (req, res) => {
      notices.push(JSON.parse(Buffer.concat(await req.toArray()).toString()))
      res.end()
    })
    ;[browser, scene] = await Promise.all([launch(), startScene({ notify: webhook.url, approval_wait: '5m' })])
    gateway = scene.gateway
    cast = await populate(scene)
  })

  afterEach(async () => {
    const faults = browser.contexts().flatMap((context) => context.pages().flatMap((page) => page.faults ?? []))
    await Promise.all(browser.contexts().map((context) => context.close()))
    expect(faults).toEqual([])
  })

  afterAll(async () => {
    await browser?.close()
    await scene?.close()
    webhook.close()
  })

  const button = (scope, name) => scope.getByRole('button', { name, exact: true })
  const sees = (scope, text) => scope.getByText(text).first().waitFor()
  const linkFor = async (grant) =>
    (
      await eventually(() =>
        notices.findLast(({ type, data }) => type === 'approval.pending' && data.grant === grant.id),
      )
    ).link

  async function confirm(page, verb, reason) {
    const dialog = page.getByRole('dialog')
    await dialog.getByLabel('Reason').fill(reason)
    await button(dialog, verb).click()
    await dialog.waitFor({ state: 'detached' })
  }

  test('the link that `metegate console` prints signs in once, and signing out ends the session', async () => {
    const { stdout } = await gateway.cli(['console'])
    const [link] = /http:\S+/.exec(stdout)
    const page = await newTab(browser, gateway)
    await page.goto(link)
    await page.getByRole('heading', { name: 'Approvals' }).waitFor()
    expect(page.url()).toBe(`${gateway.adminUrl}/console/approvals`)

    const second = await newTab(browser, gateway)
    await second.goto(link)
    await sees(second, 'This link has been used')
    expect(await flawsOf(second)).toEqual([])

    const token = await page.evaluate(() => localStorage.getItem('metegate.session'))
    await button(page, 'Sign out').click()
    await page.getByLabel('Link or token').waitFor()
    expect((await gateway.admin('/v1/me', { token })).status).toBe(401)
  })

  test("on a phone, an approver follows the webhook's link, signs in, and approves a held call", async () => {
    const grant = await gateway.issue('support', { agent: 'refund-bot', task: 'ticket-7' })
    const held = scene.call(grant, 'refunds', { json: { order: 7, amount: '19.99', reason: { code: 'damaged' } } })
    const { token } = await scene.user('dana', ['approver'])
    const page = await newTab(browser, gateway, { viewport: PHONE })
    await page.goto(await linkFor(grant))
    await page.getByLabel('Link or token').fill(` METEGATE_USER_TOKEN=${token} `)
    await page.keyboard.press('Enter')

    const card = page.getByRole('article')
    await sees(card, 'refund-bot wants to send POST billing/v1/refunds, spending 19.99 usd')
    for (const text of ['ticket-7', 'damaged', '200 of 200 usd left', 'a person: 0 of 1']) await sees(card, text)
    expect(await flawsOf(page)).toEqual([])
    await button(card, 'Approve').click()
    expect((await held).status).toBe(200)
    await sees(card, 'Approved by dana')
    expect(await gateway.ledger({ grant: grant.id, event: 'approve' })).toMatchObject([{ by: 'dana' }])
  })

  test('a repeat shows the earlier attempt, and is denied by keyboard with a reason that the agent gets', async () => {
    const grant = await gateway.issue('support', { agent: 'retry-bot' })
    const first = scene.call(grant, 'refunds/lost', { json: { amount: 5 } })
    await gateway.succeed(`/v1/approvals/${(await linkFor(grant)).split('/').at(-1)}/approve`, { json: {} })
    expect((await first).code).toBe('upstream_failed')
    await eventually(async () => (await gateway.ledger({ grant: grant.id, event: 'settle' })).length)
    const repeat = scene.call(grant, 'refunds/lost', { json: { amount: 5 } })

    const page = await signedIn(browser, gateway)
    const card = page.getByRole('article').filter({ hasText: 'retry-bot' })
    await sees(card, 'nobody knows how it ended')
    await button(card, 'Deny').focus()
    await page.keyboard.press('Enter')
    await page.getByRole('dialog').waitFor()
    await page.keyboard.type('It went through the first time')
    await page.keyboard.press('Enter')
    expect((await repeat).json).toMatchObject({ code: 'approval_denied', reason: 'It went through the first time' })
    await sees(card, 'Denied by operator')
  })

  test("a request for more budget is put in words, with the agent's own reason", async () => {
    const { id, token } = await gateway.issue('support', { agent: 'thrifty' })
    await scene.call({ token }, 'credits', { json: { amount: 100 } })
    await gateway.send('/v1/grant/renew', {
      token,
      json: { allowance: 'credit', reason: 'Two more orders', wait: '0s' },
    })
    const page = await signedIn(browser, gateway)
    const card = page.getByRole('article').filter({ hasText: 'thrifty asks for a fresh quota for credit' })
    await sees(card, 'Two more orders')
    await button(card, 'Approve').click()
    await sees(card, 'It has gone ahead')
    expect(await gateway.ledger({ grant: id, event: 'renew' })).toMatchObject([{ action: 'refill' }])
    await button(page, 'Hide those that are decided').click()
    await card.waitFor({ state: 'detached' })
  })

  test('a quorum shows its progress, and offers a vote only to those whose vote counts', async () => {
    const payout = (page) => page.getByRole('article').filter({ hasText: 'payouts' })
    const outsider = await signedIn(browser, gateway)
    await sees(payout(outsider), 'This is for someone else to decide')
    const member = await signedIn(
      browser,
      gateway,
      await scene.user('femi', ['approver'], ['finance']).then(({ token }) => ({ token })),
    )
    await button(payout(member), 'Approve').click()
    await sees(payout(member), '2 people from finance: 1 of 2 (femi)')
    expect(await button(payout(member), 'You have approved').isDisabled()).toBe(true)
  })

  test('one click names who made traffic rise, and revoking that grant cuts its stream', async () => {
    const grant = await gateway.issue('support', { agent: 'runaway', task: 'backfill' })
    for (let order = 0; order < 150; order++) await scene.call(grant, `orders/${order}`)
    const stream = await open(`${gateway.url}/api/billing/v1/orders/stream`, { token: grant.token })
    const cut = once(stream.resume(), 'error')

    const page = await signedIn(browser, gateway)
    await visit(page, 'overview?range=24h')
    await button(page, 'Why did traffic rise?').click()
    await sees(page, /^runaway made \d+% of the rise/)
    await page.getByRole('table').getByRole('link', { name: 'runaway' }).click()
    await sees(page, '3,849 of 4,000 calls left')
    await button(page, 'Revoke').click()
    await page.getByRole('dialog').waitFor()
    expect(await flawsOf(page)).toEqual([])
    await confirm(page, 'Revoke', 'It is looping')
    await cut
    await sees(page, 'cut off 200')
    expect(await gateway.budget(grant.id)).toMatchObject({ revoked: { by: 'operator', reason: 'It is looping' } })
  })

  test('grants open into their tree, and show renewals with their evidence', async () => {
    const page = await signedIn(browser, gateway)
    await visit(page, 'grants')
    await button(page, '2 delegated').click()
    await button(page, '1 delegated').click()
    await page.getByRole('link', { name: 'summariser' }).click()
    await page.getByRole('link', { name: 'support-bot' }).click()
    await sees(page, 'a fresh quota for glance')
    await sees(page, 'approved by operator · “One more look”')

    await page.getByRole('link', { name: 'Statement' }).click()
    await sees(page.getByRole('row').filter({ hasText: 'POST billing/v1/credits' }), '12.50 usd')
    await page.emulateMedia({ media: 'print' })
    expect(await page.getByRole('navigation').isVisible()).toBe(false)
  })

  test('the ledger is live, keeps its filter in the address, exports it, and shows the last verification', async () => {
    const page = await signedIn(browser, gateway, { timezoneId: 'Asia/Kolkata' })
    await visit(page, 'ledger?event=refuse')
    await page.getByLabel('agent').fill(' =latecomer ')
    await page.keyboard.press('Enter')
    await sees(page, 'No entry matches')
    expect(new URL(page.url()).search).toBe('?event=refuse&agent=%3Dlatecomer')
    await scene.call(await gateway.issue('support', { agent: '=latecomer' }), 'customers/9')
    await sees(page, 'GET billing/v1/customers/9')
    await button(page, 'Verify now').click()
    await sees(page, /Verified .* by operator/)

    await page.reload()
    await sees(page, /Verified .* by operator/)
    expect(await page.getByLabel('agent').inputValue()).toBe('=latecomer')
    const [download] = await Promise.all([page.waitForEvent('download'), button(page, 'Export CSV').click()])
    const { stdout } = await gateway.cli([
      'ledger',
      'export',
      '--format',
      'csv',
      '--event',
      'refuse',
      '--agent',
      '=latecomer',
    ])
    expect(readFileSync(await download.path(), 'utf8')).toBe(stdout)
    expect(stdout).toContain(`"'=latecomer"`)

    await visit(page, 'ledger?since=yesterdayish')
    await sees(page, '"yesterdayish" is not a time')
    await page.getByLabel('since').fill('2020-03-01 9:30')
    await page.keyboard.press('Enter')
    await page.waitForURL(({ searchParams }) => searchParams.get('since') === '2020-03-01T04:00:00.000Z')
  })

  test('the ledger shows a `bar` entry at its full height', async () => {
    const page = await signedIn(browser, gateway)
    await visit(page, 'ledger?event=bar')
    const entry = page.locator('.entries > li').first()
    const [row, content] = await Promise.all([entry.boundingBox(), entry.locator('.line').boundingBox()])
    expect(row.height).toBeGreaterThanOrEqual(content.height)
  })

  test('older entries follow on without a gap or a repeat', async () => {
    const grant = await gateway.issue('support', { agent: 'pager' })
    for (let order = 0; order < 110; order++) await scene.call(grant, `orders/${order}`)
    const page = await signedIn(browser, gateway)
    await visit(page, 'ledger?agent=pager&event=draw')
    await button(page, 'Show older').click()
    await sees(page, /orders\/0$/)
    const draws = await gateway.ledger({ agent: 'pager', event: 'draw' })
    expect(await page.locator('.subject').allTextContents()).toEqual(
      draws.reverse().map(({ target }) => `GET ${target}`),
    )
  })

  test('a long statement shows its first lines, and all of them when asked or printed', async () => {
    const grant = await gateway.issue('support', { agent: 'wordy' })
    for (let order = 0; order < 110; order++) await scene.call(grant, `orders/${order}`)
    const page = await signedIn(browser, gateway)
    const lines = page.locator('.statement tbody tr')
    await visit(page, `statement/${grant.id}`)
    expect(await lines.count()).toBe(100)
    await button(page, 'Show all 111 lines').click()
    await lines.nth(110).waitFor()

    await visit(page, `statement/${grant.id}`)
    await page.evaluate(() => {
      addEventListener('beforeprint', () => {
        ;(window as Untyped).printed = document.querySelectorAll('.statement tbody tr').length
      })
    })
    await page.pdf()
    expect(await page.evaluate(() => (window as Untyped).printed)).toBe(111)
  })

  test('sites show contracts by workload, what observe mode would refuse, and who is barred', async () => {
    const page = await signedIn(browser, gateway)
    await visit(page, 'sites')
    await page.getByRole('heading', { name: 'lab:nightly-index' }).waitFor()
    await sees(page.getByRole('row').filter({ hasText: 'GET /2027/hello' }), 'no_grant')
    await sees(page.getByRole('row').filter({ hasText: 'lab:scrape-all' }), 'Ignored its purpose')
  })

  test("an agent's markup, escapes and direction overrides stay visible text", async () => {
    const words = '<img src=x onerror=alert(1)>\u001b[2J\u202egnp.exe'
    const shown = '<img src=x onerror=alert(1)>U+001B[2JU+202Egnp.exe'
    const child = await scene.delegate(cast.support, { agent: words, task: words, purpose: words })
    scene.call(child, 'refunds', { json: { amount: 1, [words]: words, name: 'می\u200cخواهم' } }).catch(() => undefined)
    await scene.call(child, 'customers/1')
    await linkFor(child)
    const page = await signedIn(browser, gateway)
    for (const path of ['approvals', 'overview', `grants/${child.id}`, 'ledger', `statement/${child.id}`]) {
      await visit(page, path)
      await sees(page, shown)
      const text = await page.locator('main').textContent()
      expect([text.includes('\u202e'), text.includes('U+200C'), await page.locator('main img').count()]).toEqual([
        false,
        false,
        0,
      ])
    }
    const { stdout } = await gateway.cli(['approvals', 'list'])
    expect(stdout).toContain('\\u001b[2J\\u202egnp.exe')
    expect(gateway.log).not.toContain('\u202e')
  })

  test.each([
    ['approver', ['Approvals'], ['Deny', 'Approve']],
    ['issuer', ['Approvals', 'Grants', 'Sites'], ['Revoke']],
    ['auditor', ['Approvals', 'Overview', 'Spend', 'Grants', 'Hosts', 'Sites', 'Ledger'], []],
  ])('an %s sees and is offered only their part', async (role, sections, offered) => {
    const page = await signedIn(browser, gateway, { token: (await scene.user(role, [role])).token })
    const names = await page.getByRole('navigation').getByRole('link').allTextContents()
    expect(names.map((name) => name.replace(/\d+$/, ''))).toEqual(sections)
    const buttons = new Set()
    for (const path of ['approvals', `grants/${cast.support.id}`, 'hosts']) {
      await visit(page, path)
      const acts = page.getByRole('button', { name: /^(Approve|Deny|Revoke|Clear|Block)$/ })
      for (const name of await acts.allTextContents()) buttons.add(name)
    }
    expect([...buttons]).toEqual(offered)
    if (role !== 'auditor') await sees(page, 'This page takes the role auditor or operator')
  })

  test.each([
    ['a desktop, in light', { viewport: DESKTOP, colorScheme: 'light' }],
    ['a phone, in dark', { viewport: PHONE, colorScheme: 'dark' }],
  ])('on %s, no page has an axe finding or scrolls sideways', async (_, options) => {
    const page = await signedIn(browser, gateway, options)
    expect(await page.locator('html').getAttribute('data-theme')).toBe(options.colorScheme)
    const { id } = cast.support
    const host = encodeURIComponent(scene.wary.host)
    const paths = ['approvals', 'overview', 'grants', `grants/${id}`, 'hosts', `hosts/${host}`, 'sites']
    for (const path of [...paths, `ledger?grant=${id}`, `statement/${id}`]) {
      await visit(page, path)
      expect(await flawsOf(page), path).toEqual([])
    }
  })

  test('a host shows why a task is stopped there, and Clear lets the task go on', async () => {
    const url = `${scene.wary.url}/b`
    expect((await scene.fetch(cast.crawler, url)).code).toBe('host_refused')
    const page = await signedIn(browser, gateway)
    await visit(page, 'hosts')
    await page.getByRole('link', { name: scene.wary.host }).click()
    const stop = page.getByRole('row', { name: /^pricing-survey it put up a challenge/ })
    await stop.waitFor()
    await page.getByRole('img', { name: /^Yield over time, lately 40 links/ }).waitFor()
    await button(page, 'Clear').click()
    await confirm(page, 'Clear', 'They have allowed us')
    await stop.waitFor({ state: 'detached' })
    expect((await scene.fetch(cast.crawler, url)).status).toBe(200)
    expect(await gateway.ledger({ event: 'note' })).toContainEqual(
      expect.objectContaining({ action: 'clear_host', by: 'operator', reason: 'They have allowed us' }),
    )
  })

  test('empty pages say what would fill them, and a gateway that is down shows until it is back', async () => {
    const empty = await startGateway({ listen: { gateway: '127.0.0.1:0', admin: `127.0.0.1:${await freePort()}` } })
    onTestFinished(() => empty.close())
    const page = await signedIn(browser, empty)
    await sees(page, 'metegate run --profile')
    const hints = {
      Approvals: 'Nothing is waiting',
      Grants: 'metegate grant issue',
      Hosts: 'No agent has fetched',
      Sites: 'No site is behind',
    }
    for (const [name, hint] of Object.entries(hints)) {
      await page.getByRole('link', { name }).click()
      await sees(page, hint)
    }
    await empty.stop()
    await sees(page.getByRole('alert'), 'The gateway has not answered since')
    await empty.start()
    await page.getByRole('alert').waitFor({ state: 'detached' })
    await sees(page, 'No site is behind')
  })
})
