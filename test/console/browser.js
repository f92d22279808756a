import { rmSync } from 'node:fs'
import { createRequire } from 'node:module'
import { chromium } from 'playwright-core'
import { scratchDir } from '../support/gateway.js'
import { findProgram } from '../support/programs.js'

/** The headless shell comes first: the full browser builds a window for each profile, which doubles the CPU time. */
export const CHROMIUM =
  process.env.CHROMIUM ??
  findProgram('chromium-headless-shell') ??
  findProgram('chromium') ??
  findProgram('google-chrome')
export const DESKTOP = { width: 1360, height: 860 }
export const PHONE = { width: 375, height: 740 }

const QUIET = ['--disable-gpu', '--disable-quic', '--no-first-run', '--disable-background-networking']
const LOOPBACK_ONLY = [
  '--no-proxy-server',
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost',
]
const axe = createRequire(import.meta.url)('axe-core').source

/** The browser has an empty home and none of this process's variables, and resolves no name but loopback's. */
export async function launch() {
  const home = scratchDir()
  const args = [...QUIET, ...LOOPBACK_ONLY, '--disable-component-update', '--disable-sync']
  const browser = await chromium.launch({ executablePath: CHROMIUM, args, env: { HOME: home, PATH: '/usr/bin:/bin' } })
  return browser.on('disconnected', () => rmSync(home, { recursive: true, force: true }))
}

/** A tab of its own browser profile. `faults` gathers exceptions, breaches of the policy and requests to elsewhere. */
export async function newTab(browser, gateway, options) {
  const baseURL = options?.baseURL ?? gateway.adminUrl
  const context = await browser.newContext({ viewport: DESKTOP, ...options, baseURL })
  const page = await context.newPage()
  page.faults = []
  page.on('pageerror', (error) => page.faults.push(String(error)))
  page.on('console', (message) => /Content Security|Trusted/.test(message.text()) && page.faults.push(message.text()))
  page.on('request', (request) => request.url().includes(baseURL) || page.faults.push(request.url()))
  return page
}

/** As the operator, unless `token` is another user's. */
export async function signedIn(
  browser,
  gateway,
  /** @type {Untyped} */ { token = gateway.operatorToken, ...options } = {},
) {
  const page = await newTab(browser, gateway, options)
  await page.goto((await gateway.succeed('/v1/sign-in-links', { token, json: {} })).url)
  await page.getByRole('navigation').waitFor()
  return page
}

export async function visit(page, path) {
  await page.goto(`/console/${path}`)
  await page.getByRole('heading', { level: 1 }).waitFor()
  await page.waitForFunction(() => document.querySelector('.loading') === null)
}

/** What axe finds, of any weight, and whatever makes the page scroll sideways. */
export async function flawsOf(page) {
  if (await page.evaluate(() => !('axe' in window))) await page.evaluate(axe)
  return page.evaluate(async () => {
    const { violations } = await /** @type {Untyped} */ (window).axe.run({
      resultTypes: ['violations'],
      preload: false,
    })
    const found = violations.map(({ id, impact, nodes }) => `${impact} ${id}: ${nodes[0].html}`)
    const { scrollWidth, clientWidth } = document.documentElement
    return scrollWidth > clientWidth ? [...found, `${scrollWidth} pixels wide`] : found
  })
}
