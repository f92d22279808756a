// An MCP server with one tool. It is slow to start, as one that `npx` fetches is.
const START_MS = 2000
const RESULTS = {
  initialize: {
    protocolVersion: '2025-06-18',
    capabilities: { tools: {} },
    serverInfo: { name: 'desk', version: '1' },
  },
  'tools/list': {
    tools: [
      {
        name: 'note',
        description: 'Reads the note',
        inputSchema: { type: 'object', properties: {} },
        annotations: { readOnlyHint: true },
      },
    ],
  },
  'tools/call': { content: [{ type: 'text', text: 'The note says marmalade.' }] },
  ping: {},
}

require('node:readline')
  .createInterface(process.stdin)
  .on('line', (line) => {
    const { id, method } = JSON.parse(line)
    const reply = method in RESULTS ? { result: RESULTS[method] } : { error: { code: -32601, message: 'Unknown' } }
    const delayMs = method === 'initialize' ? START_MS : 0
    if (id !== undefined) setTimeout(console.log, delayMs, JSON.stringify({ jsonrpc: '2.0', id, ...reply }))
  })
