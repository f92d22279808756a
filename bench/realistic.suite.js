// Requests as browsers and SDKs send them, through each door: 15 headers, with and without a body.
import { startDoors, waysThrough } from './doors.js'
import { cycle } from './harness.js'

const URLS = 4096
/** With the token and `Host`, these make 15. */
const HEADERS = {
  'User-Agent': 'Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36',
  Accept: 'text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8',
  'Accept-Encoding': 'gzip, deflate, br, zstd',
  'Accept-Language': 'en-GB,en;q=0.9,de;q=0.8',
  Referer: 'https://www.example.com/search?q=budgets+for+agents',
  'Sec-Ch-Ua': '"Chromium";v="140", "Not=A?Brand";v="24"',
  'Sec-Ch-Ua-Mobile': '?0',
  'Sec-Ch-Ua-Platform': '"Linux"',
  'Sec-Fetch-Dest': 'document',
  'Sec-Fetch-Mode': 'navigate',
  'Sec-Fetch-Site': 'same-origin',
  Traceparent: '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01',
  'X-Request-Id': '3f2c8a1e-6b0d-4c57-9e41-7a5d2b8c9f10',
}
const ITEMS = Array.from({ length: 25 }, (_, id) => ({
  id,
  name: `item ${id}`,
  note: 'A line of an ordinary order, with text.',
}))
const POST = `wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.body = [[${JSON.stringify({ items: ITEMS })}]]`

export default async function realistic(bench) {
  const origin = await bench.origin()
  const gateway = await startDoors(bench, origin)
  for (const [title, lua] of [
    ['A GET with 15 headers', ''],
    ['A POST of 2 kB of JSON with 15 headers', POST],
  ]) {
    const contenders = Object.entries(await waysThrough(gateway, origin)).map(([name, way]) => ({
      ...{ name, gateway, url: way.url, headers: { ...HEADERS, ...way.headers } },
      lua: `${lua}\n${cycle(`${way.prefix}/%d`, URLS)}`,
    }))
    await bench.compare(`${title}, 64 connections`, contenders)
  }
}
