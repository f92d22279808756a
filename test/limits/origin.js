// An origin that answers with as much of a thing as it is asked for: `/THING/COUNT`. It is an MCP server too.
import { Readable } from 'node:stream'
import { gzipSync } from 'node:zlib'
import { startOrigin } from '../support/http.js'

const MIB = 2 ** 20
const BLOCK = Buffer.alloc(MIB, 'x')

/** Sends `bytes` of padding between two texts, and no faster than they are read. */
function padded(res, type, bytes, before = '', after = '') {
  function* pieces() {
    yield before
    for (let left = bytes; left > 0; left -= MIB) yield BLOCK.subarray(0, left)
    yield after
  }
  Readable.from(pieces()).pipe(res.writeHead(200, { 'content-type': type, 'cache-control': 'no-store' }))
}

function json(res, text) {
  res.writeHead(200, { 'content-type': 'application/json' }).end(text)
}

function mcp(res, body, list) {
  // Not parsed, since a request may hold millions of values.
  const id = /"id":(\d+|"[^"]*")/.exec(body)?.[1]
  const method = /"method":"([^"]*)"/.exec(body)?.[1]
  const start = `{"jsonrpc":"2.0","id":${id},`
  const result = (value) => json(res, `${start}"result":${value}}`)
  if (id === undefined) return res.writeHead(202).end()
  if (method === 'initialize') {
    return result(
      '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}',
    )
  }
  if (method === 'tools/list') return result(list(Number(/"cursor":"(\d+)"/.exec(body)?.[1] ?? 1)))
  if (method !== 'tools/call') return json(res, `${start}"error":{"code":-32601,"message":"no such method"}}`)
  const bytes = Number(/"bytes":(\d+)/.exec(body)?.[1] ?? 0)
  return padded(res, 'application/json', bytes, `${start}"result":{"content":[{"type":"text","text":"`, '"}]}}')
}

const tool = (name, schema = '') => `{"name":"${name}","inputSchema":{"type":"object"${schema}}}`

export async function startGenerousOrigin() {
  const things = {
    bytes: (res, count) => padded(res, 'text/plain', count),
    headers: (res, count) => res.writeHead(200, { 'x-long': 'x'.repeat(count) }).end('ok'),
    hops: (res, count) => res.writeHead(count === 0 ? 200 : 302, { location: `/hops/${count - 1}` }).end('ok'),
    // Members of a gzip file follow each other, so one packed block will do for all.
    packed: (res, count) => {
      const body = Buffer.concat(Array(count / MIB).fill(gzipSync(BLOCK)))
      res.writeHead(200, { 'content-type': 'text/plain', 'content-encoding': 'gzip' }).end(body)
    },
    nested: (res, count) => res.writeHead(200, { 'content-type': 'text/html' }).end(`${'<div>'.repeat(count)}words`),
    paragraphs: (res, count) => res.writeHead(200, { 'content-type': 'text/html' }).end('<p>a</p>'.repeat(count)),
    token: (res, count) =>
      padded(res, 'application/json', count, '{"access_token":"an-access-token","token_type":"Bearer","pad":"', '"}'),
    keys: (res, count) =>
      padded(res, 'application/json', count, `{"keys":${JSON.stringify(origin.keys)},"pad":"`, '"}'),
    decision: (res, count) => padded(res, 'application/json', count, '{"result":true,"pad":"', '"}'),
    pages: (res, count, body) =>
      mcp(res, body, (page) => `{"tools":[${tool('echo')}]${page < count ? `,"nextCursor":"${page + 1}"` : ''}}`),
    schema: (res, count, body) =>
      mcp(res, body, () => `{"tools":[${tool('echo', `,"examples":[${'{},'.repeat(count)}{}]`)}]}`),
    tools: (res, count, body) => mcp(res, body, () => `{"tools":[${'{},'.repeat(count)}${tool('echo')}]}`),
  }
  const origin = await startOrigin((req, res) => {
    const [, thing, count] = req.url.split('/')
    let body = ''
    req.on('data', (chunk) => {
      body ||= chunk.toString('latin1', 0, 1000)
    })
    req.on('end', async () => {
      if (body.includes('"hold"')) await released
      if (Object.hasOwn(things, thing)) things[thing](res, Number(count), body)
      else res.end('ok')
    })
  })
  let released
  /** A body that has the key `hold` is not answered until `release`. */
  origin.hold = () => {
    released = new Promise((resolve) => {
      origin.release = resolve
    })
  }
  origin.hold()
  Object.assign(origin.server, { maxHeaderSize: MIB, maxHeadersCount: 0 })
  return origin
}
