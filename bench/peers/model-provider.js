// A provider of Chat Completions that does as little as it can, since it shares a core with the load. It reads the whole
// request, and takes the kind of reply from the two ends of the body, since a gateway may move `stream` behind the messages.
import { createServer } from 'node:http'

const WORDS = 20
/** How much of each end of a body is searched. */
const END_BYTES = 200
const about = { id: 'chatcmpl-1', created: 1_800_000_000, model: 'big' }
const usage = { prompt_tokens: 200, completion_tokens: WORDS, total_tokens: 200 + WORDS }
const message = { role: 'assistant', content: 'word '.repeat(WORDS) }
const whole = JSON.stringify({
  ...about,
  object: 'chat.completion',
  choices: [{ index: 0, message, finish_reason: 'stop' }],
  usage,
})

const event = (fields) => `data: ${JSON.stringify({ ...about, object: 'chat.completion.chunk', ...fields })}\n\n`
const word = event({ choices: [{ index: 0, delta: { content: 'word ' }, finish_reason: null }] })
const stop = event({ choices: [{ index: 0, delta: {}, finish_reason: 'stop' }] })
const ending = `${stop}${event({ choices: [], usage })}data: [DONE]\n\n`

function answer(ends, res) {
  if (!ends.includes('"stream":true')) {
    res.writeHead(200, { 'content-type': 'application/json', 'content-length': whole.length }).end(whole)
    return
  }
  res.writeHead(200, { 'content-type': 'text/event-stream' })
  if (ends.includes('"endless"')) {
    res.write(word)
    const timer = setInterval(() => res.write(word), 1000)
    res.on('close', () => clearInterval(timer))
    return
  }
  for (let index = 0; index < WORDS; index++) res.write(word)
  res.end(ending)
}

createServer({ keepAliveTimeout: 120_000 }, (req, res) => {
  let start = ''
  let end = ''
  req.on('data', (chunk) => {
    start ||= chunk.toString('latin1', 0, END_BYTES)
    end = end.slice(-END_BYTES) + chunk.toString('latin1', Math.max(0, chunk.length - END_BYTES))
  })
  req.on('end', () => answer(start + end, res))
}).listen({ host: '127.0.0.1', port: Number(process.argv[2]), backlog: 8192 })
