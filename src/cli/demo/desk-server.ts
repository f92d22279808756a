// The demo's help desk: an MCP server on standard input and output.
import { createInterface } from 'node:readline'

const TICKETS = new Map([[812, 'My teapot came cracked. Order 1042.']])
const inputSchema = { type: 'object', properties: { id: { type: 'number' } }, required: ['id'] }

interface Params {
  protocolVersion?: string
  arguments?: { id?: number }
}

function answer(method: string, params: Params = {}): object {
  if (method === 'initialize') {
    const serverInfo = { name: 'desk', version: '1' }
    return { result: { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo } }
  }
  if (method === 'tools/list') return { result: { tools: [{ name: 'get_ticket', inputSchema }] } }
  if (method !== 'tools/call') return { error: { code: -32601, message: 'Method not found' } }
  const text = TICKETS.get(params.arguments?.id ?? 0) ?? 'There is no such ticket.'
  return { result: { content: [{ type: 'text', text }] } }
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line)
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: '2.0', id, ...answer(method, params) }))
}
