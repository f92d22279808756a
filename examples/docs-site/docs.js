// Stands in for your site. It prints each request with what the gateway says of who sent it.
import { createServer } from 'node:http'

const port = Number(process.argv[2] ?? 9410)

createServer((req, res) => {
  console.log(req.url, req.headers['metegate-workload'] ?? 'a visitor')
  res.end(`The page ${req.url}`)
}).listen(port, '127.0.0.1', () => console.log(`The site is at http://127.0.0.1:${port}`))
