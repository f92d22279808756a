// Someone else's agent. It says who it is, is given a contract, and reads until that is spent.
import { negotiatingFetch, refusalOf } from 'metegate/client'
import { identity } from './identity.js'

const site = process.argv[2] ?? 'http://127.0.0.1:9411'
const fetchUnderContract = negotiatingFetch({ identity, ask: { actions: ['read'], purpose: 'Index the docs' } })

for (const path of ['/docs/install', '/internal/roadmap', '/docs/config', '/docs/api', '/docs/faq']) {
  const response = await fetchUnderContract(site + path, { headers: { 'user-agent': 'example-indexer-bot/1.0' } })
  const refusal = await refusalOf(response)
  console.log(refusal ? `${refusal.code}: ${path}` : await response.text())
}
