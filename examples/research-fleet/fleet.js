// A lead gives one reader to each start page. The readers follow links without end: only their budgets stop them.
import { Agent, RefusalError } from 'metegate/client'

const PAGES_EACH = 4

const stop = () => ({ action: 'stop' })
const lead = new Agent({ onExhausted: stop })

async function research(start, index) {
  const grant = await lead.delegate({ agent: `reader-${index + 1}`, task: start, limits: { calls: PAGES_EACH } })
  const reader = new Agent({ token: grant.token, onExhausted: stop })
  const notes = []
  // A Set visits what is added while it is being walked, and each URL once.
  const urls = new Set([start])
  for (const url of urls) {
    try {
      const page = await reader.read(url, { whole_page: true })
      notes.push(`read ${page.title}`)
      for (const [, link] of page.content.matchAll(/\]\((https?:[^)\s]+)/g)) urls.add(link)
    } catch (error) {
      if (!(error instanceof RefusalError)) throw error
      notes.push(`${error.refusal.code}: ${url}`)
      if (reader.state === 'stopped') break
    }
  }
  await lead.revokeChild(grant.id)
  return [grant.agent, ...notes].join('\n  ')
}

console.log((await Promise.all(process.argv.slice(2).map(research))).join('\n'))
const { limits } = await lead.budget()
console.log(`The fleet used ${limits.used.calls ?? 0} of ${limits.of.calls} calls.`)
