// A stand-in for a host: endless numbered pages on each topic, a glossary that all link to, and a closed corner.
import { createServer } from 'node:http'

const port = Number(process.argv[2] ?? 9400)

function page(path) {
  const [, topic, number = '1'] = /^\/(\w*)(?:\/(\d+))?/.exec(path) ?? []
  const title = topic === 'glossary' ? 'Glossary' : `Notes on ${topic}, part ${number}`
  const links = topic === 'glossary' ? [] : ['/glossary', '/drafts', `/${topic}/${Number(number) + 1}`]
  const list = links.map((link) => `<li><a href="${link}">${link}</a></li>`).join('')
  return `<!doctype html><title>${title}</title><main><p>${`${title}. `.repeat(30)}</p><ul>${list}</ul></main>`
}

createServer((req, res) => {
  console.log(req.method, req.url)
  if (req.url === '/robots.txt') res.end('User-agent: *\nDisallow: /drafts\n')
  else res.writeHead(200, { 'content-type': 'text/html', 'cache-control': 'max-age=600' }).end(page(req.url))
}).listen(port, '127.0.0.1', () => console.log(`The library is at http://127.0.0.1:${port}/`))
