// Model calls through the models door and through Portkey's gateway; the delay of a first token; many open streams.
import { once } from 'node:events'
import { setTimeout } from 'node:timers/promises'
import { freePort, open } from '../test/support/http.js'
import { figure, LOAD_CORE, median, peakMemoryMb, repeat, table } from './harness.js'

const KEY = 'sk-made-up-0123456789abcdefghij'
const PRICES = { input: 5, output: 25, context: 1_000_000, max_output: 64_000 }
const SIZES = [
  { name: '1 KiB', bytes: 1024, connections: 64 },
  { name: '400 kB', bytes: 400_000, connections: 16 },
]
const FIRST_TOKENS = 2000

/** A conversation of about `bytes`, in turns of code with the quotes and line breaks that a coding agent sends. */
function chat(bytes, stream, model = 'big') {
  const line = 'const name = lookUp("key", { retries: 3 }) // Finds the name, or else fails.\n'
  const turnBytes = Math.min(bytes - 100, 4000)
  const content = line.repeat(Math.floor(turnBytes / JSON.stringify(line).length))
  const turn = (_, index) => ({ role: index % 2 === 0 ? 'user' : 'assistant', content })
  const messages = Array.from({ length: Math.floor(bytes / turnBytes) }, turn)
  return JSON.stringify({ model, stream, max_tokens: 1000, messages })
}

export default async function models(bench) {
  const port = await freePort()
  const providerUrl = `http://127.0.0.1:${port}/v1`
  await bench.start([process.execPath, `${import.meta.dirname}/peers/model-provider.js`, port], port, {
    core: LOAD_CORE,
  })
  const json = { 'content-type': 'application/json' }
  const direct = { name: 'the provider alone', url: `${providerUrl}/chat/completions`, headers: json }

  async function startMetegate() {
    const gateway = await bench.gateway({
      models: { lab: { protocol: 'openai', url: providerUrl, key: KEY, prices: { big: PRICES, endless: PRICES } } },
      profiles: { job: { limits: { in_flight: 20_000 }, allow: { think: { models: ['*'], spend: { usd: 1e6 } } } } },
    })
    const headers = { ...json, authorization: `Bearer ${(await gateway.issue('job')).token}` }
    const url = `${gateway.url}/models/lab/v1/chat/completions`
    return { name: 'Metegate: a reservation, ledger synced', gateway, url, headers }
  }

  async function startPortkey() {
    const ownPort = await freePort()
    const command = [process.execPath, bench.installPeer('portkey'), `--port=${ownPort}`, '--headless']
    const pid = await bench.start(['env', '-i', 'NODE_ENV=production', ...command], ownPort)
    const routing = { 'x-portkey-provider': 'openai', 'x-portkey-custom-host': providerUrl }
    const headers = { ...json, ...routing, authorization: `Bearer ${KEY}` }
    return { name: 'Portkey: no budget, no log', pid, url: `http://127.0.0.1:${ownPort}/v1/chat/completions`, headers }
  }

  // Portkey sleeps for 25 ms before a stream's first event, so only its CPU time is a fair figure for streams.
  const gateways = [await startMetegate(), await startPortkey()]
  for (const { name, bytes, connections } of SIZES) {
    for (const stream of [false, true]) {
      const file = bench.file('request.json', chat(bytes, stream))
      const lua = `wrk.method = "POST"\nwrk.body = io.open("${file}"):read("*a")`
      await bench.compare(
        `Models door, requests of ${name}, ${stream ? 'streamed' : 'plain'}, ${connections} connections`,
        gateways.map((gateway) => ({ ...gateway, lua, connections, holds: stream ? '[DONE]' : 'word word' })),
      )
    }
  }

  const row = table('The first token of a streamed request of 1 KiB, one at a time', ['p50 ms', 'added ms'])
  const alone = await firstTokenMs(bench, direct, FIRST_TOKENS)
  row(direct.name, alone.toFixed(2), '')
  for (const gateway of gateways) {
    // Portkey holds each stream back for a time, so it gets fewer.
    const ms = await firstTokenMs(bench, gateway, gateway.pid === undefined ? FIRST_TOKENS : FIRST_TOKENS / 10)
    row(gateway.name, ms.toFixed(2), (ms - alone).toFixed(2))
  }

  await holdStreams(await startMetegate(), bench.sized(5000))
}

async function firstTokenMs({ agent }, { url, headers }, count) {
  const body = chat(1024, true)
  const times = []
  await repeat(count, 1, async () => {
    const began = performance.now()
    const response = await open(url, { headers, body, agent })
    const [first] = await once(response, 'data')
    times.push(performance.now() - began)
    if (!/^data: .*word/.test(String(first))) throw new Error(`a stream began with ${first}`)
    if (!response.readableEnded) await once(response, 'end')
  })
  return median(times)
}

/** Each stream brings a token a second. */
async function holdStreams({ gateway, url, headers }, count) {
  const body = chat(1024, true, 'endless')
  const responses = []
  await repeat(count, 64, async () => {
    const response = await open(url, { headers, body })
    if (response.statusCode !== 200) throw new Error(`a stream began with the status ${response.statusCode}`)
    responses.push(response.resume())
  })
  await setTimeout(10_000)
  if (responses.some(({ destroyed }) => destroyed)) throw new Error('a stream has ended')
  console.log(`\n${figure(count)} open streams: at most ${peakMemoryMb(gateway.process.pid).toFixed(0)} MB resident.`)
  for (const response of responses) response.destroy()
}
