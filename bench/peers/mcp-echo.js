// A stdio MCP server that does as little as it can, so that the relay in front of it is what is measured.
// Beside `echo` it has as many tools as its argument says, from `tool_0` on.
import { createInterface } from 'node:readline'

const blobs = new Map()
const names = ['echo', ...Array.from({ length: Number(process.argv[2] ?? 0) }, (_, index) => `tool_${index}`)]
const inputSchema = { type: 'object', properties: { text: { type: 'string' }, bytes: { type: 'integer' } } }
const listing = JSON.stringify({ tools: names.map((name) => ({ name, description: 'Echoes.', inputSchema })) })

/** Lines of text with quotes in them, as a file or a log would have. */
function blob(bytes) {
  const line = 'A line of text with a "quoted" word in it, about eighty bytes long once escaped.\n'
  if (!blobs.has(bytes)) blobs.set(bytes, JSON.stringify(line.repeat(bytes / line.length + 1).slice(0, bytes)))
  return blobs.get(bytes)
}

const results = {
  initialize: ({ protocolVersion }) =>
    JSON.stringify({ protocolVersion, capabilities: { tools: {} }, serverInfo: { name: 'echo', version: '1' } }),
  'tools/list': () => listing,
  'tools/call': ({ arguments: { text, bytes } }) =>
    `{"content":[{"type":"text","text":${bytes === 0 ? JSON.stringify(text) : blob(bytes)}}]}`,
}

createInterface({ input: process.stdin }).on('line', (line) => {
  const { id, method, params } = JSON.parse(line)
  if (id === undefined) return
  const body = method in results ? `"result":${results[method](params)}` : '"error":{"code":-32601,"message":"No"}'
  if (process.stdout.writableCorked === 0) {
    process.stdout.cork()
    process.nextTick(() => process.stdout.uncork())
  }
  process.stdout.write(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},${body}}\n`)
})
