import { readFileSync } from 'node:fs'
import { Client } from 'undici'
import { eventually } from '../../support/http.js'
import { html, page, range, startWeb } from './web.js'

export const PAGES = 40
const INTERVAL_MS = 50

/**
 * Every agent, each with a grant and a connection of its own, reads the same pages, starting at different ones. The site
 * is behind a CDN that sets a new cookie on every reply, and an agent that gets one sends it back.
 */
export async function crowd({ agents: count, nodes, store }) {
  // On a starved machine the gateway would rightly shed load, which is not what is being looked at here.
  const config = { overload: { lag: '1m' } }
  const web = await startWeb({ site: { interval: `${INTERVAL_MS}ms`, max_wait: '3m' } }, { store, nodes, config })
  try {
    const { site } = web.sites
    site.handle = (req, res) => html(res, page(req.url), { 'set-cookie': `__cf_bm=${site.requests.length}; Path=/` })
    const cookies = []
    const agents = []
    while (agents.length < count) agents.push(...(await Promise.all(range(50).map(() => web.agent()))))
    const startedAt = performance.now()
    const reading = agents.map(({ token }, index) => readAll(web.gateways[index % nodes], token, site, index, cookies))
    const rightAnswers = (await Promise.all(reading)).reduce((sum, right) => sum + right)
    const seconds = (performance.now() - startedAt) / 1000
    const counted = await eventually(async () => {
      const { requests } = await web.host(site)
      return requests >= rightAnswers && requests
    })
    return {
      rightAnswers,
      counted,
      seconds,
      fetches: site.pages.length,
      cookies: cookies.length,
      robotsFetches: site.robotsFetches,
      // Measured from the start, since this process may notice an arrival late but never early.
      tooEarly: site.requests.filter(({ time }, index) => time - startedAt < index * INTERVAL_MS).length,
      peakMb: Math.max(...web.gateways.map(({ process: { pid } }) => peakMb(pid))),
    }
  } finally {
    await web.close()
  }
}

const EXPECTED = range(PAGES).map((index) => page(`/${index}`))

async function readAll(gateway, token, site, firstPage, cookies) {
  const connection = new Client(gateway.url)
  const headers = { 'proxy-authorization': `Bearer ${token}` }
  let right = 0
  for (const step of range(PAGES)) {
    const index = (firstPage + step) % PAGES
    const reply = await connection.request({ method: 'GET', path: `${site.url}/${index}`, headers })
    const { statusCode, body } = reply
    if (reply.headers['set-cookie'] !== undefined) {
      cookies.push(reply.headers['set-cookie'])
      headers.cookie = String(reply.headers['set-cookie']).split(';')[0]
    }
    const text = await body.text()
    if (statusCode !== 200) throw new Error(`page ${index} answered ${statusCode}: ${text}`)
    if (text === EXPECTED[index]) right++
  }
  await connection.close()
  return right
}

/** Only Linux keeps the figure. */
function peakMb(pid) {
  if (process.platform !== 'linux') return 0
  return (Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024) / 1e6
}
