// A server with many tools, each named in the class rules and in the allowance, as `init` and `suggest` write them.
import { callEcho, ECHO, LIMITS, mcpRequest } from './doors.js'
import { expectReply, figure } from './harness.js'

export default async function tools(bench) {
  const run = bench.batches('Tools of one MCP server')
  for (const count of [10, bench.sized(1000), bench.sized(10_000)]) {
    const names = Array.from({ length: count }, (_, index) => `tool_${index}`)
    const gateway = await bench.gateway({
      tools: { echo: { command: [...ECHO, String(count)], read: names } },
      profiles: { job: { limits: LIMITS, allow: { all: { tools: names.map((name) => `echo.${name}`) } } } },
    })
    const { token } = await gateway.issue('job')
    const list = async () => {
      const reply = await gateway.send('/mcp', { ...mcpRequest(token, 'tools/list'), agent: bench.agent })
      expectReply(reply, 200, `"echo__${names.at(-1)}"`)
    }
    await list()
    await run(`${figure(count)}: a list`, { gateway, count: bench.sized(20), width: 1 }, list)
    await run(`${figure(count)}: a call, each in turn`, { gateway, count: bench.sized(20_000), width: 32 }, (index) =>
      callEcho(bench, gateway, token, names[index % count]),
    )
  }
}
