// A stand-in for a billing API. It answers only to BILLING_KEY, which the agent never has.
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'

const port = Number(process.argv[2] ?? 9401)
const claims = [
  { order: 'A-100', amount: 19.99 },
  { order: 'A-101', amount: 180 },
  { order: 'A-102', amount: 95 },
  { order: 'A-103', amount: 900 },
  { order: 'A-104', amount: 5 },
]

createServer(async (req, res) => {
  if (req.headers.authorization !== `Bearer ${process.env.BILLING_KEY}`) res.writeHead(401).end()
  else if (req.url === '/claims') res.setHeader('content-type', 'application/json').end(JSON.stringify(claims))
  else if (req.url === '/refunds' && req.method === 'POST') {
    console.log('Refunded', await text(req))
    res.writeHead(201).end()
  } else res.writeHead(404).end()
}).listen(port, '127.0.0.1', () => console.log(`Billing is at http://127.0.0.1:${port}/`))
