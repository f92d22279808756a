// Someone else's agent. It says who it is, is given a contract, and reads until that is spent.
import { negotiatingFetch, refusalOf } from 'metegate/client'
import { identity } from './identity.js'

const site = process.argv[2] ?? 'http://127.0.0.1:9411'
const fetchUnderContract = negotiatingFetch({ identity, ask: { actions: ['read'], purpose: 'Index the docs' } })

// The site knows this for an agent's. One that passed for a browser would get only a visitor's share.
const headers = { 'user-agent': 'example-indexer (metegate/client)' }

for (const path of ['/docs/install', '/internal/roadmap', '/docs/config', '/docs/api', '/docs/faq']) {
  const response = await fetchUnderContract(site + path, { headers })
  const refusal = await refusalOf(response)
  console.log(refusal ? `${refusal.code}: ${path}` : await response.text())
}
