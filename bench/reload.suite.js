// How long a reload of a large config takes, and the longest that a request waits meanwhile.
import { figure, median } from './harness.js'

const named = (count, make) => Object.fromEntries(Array.from({ length: count }, (_, index) => make(index)))

export default async function reload(bench) {
  const origin = await bench.origin()
  const [apis, hosts, profiles] = [500, 5000, 2000].map((count) => bench.sized(count))
  const api = (index) => [`api-${index}`, { url: origin.url, headers: { 'x-api-key': crypto.randomUUID() } }]
  const profile = (index) => {
    const call = { apis: [`api-${index % apis}`], when: `args.size < ${index}` }
    return [`job-${index}`, { allow: { call, web: { urls: [`https://h${index}.example.com/`] } } }]
  }
  const gateway = await bench.gateway({
    apis: named(apis, api),
    egress: { hosts: named(hosts, (index) => [`h${index}.example.com`, { concurrency: 2 }]) },
    profiles: { job: { allow: { all: { apis: ['api-0'] } } }, ...named(profiles, profile) },
  })
  const { token } = await gateway.issue('job')
  const timeRequest = async () => {
    const start = performance.now()
    const { status } = await gateway.send('/api/api-0/items', { token })
    if (status !== 200) throw new Error(`a request was answered with ${status}`)
    return performance.now() - start
  }
  await timeRequest()

  const [durations, stalls] = [[], []]
  for (let round = 0; round < bench.rounds; round++) {
    const start = performance.now()
    const reloading = gateway.succeed('/v1/reload', { json: {} }).then(() => durations.push(performance.now() - start))
    let longest = 0
    const load = async () => {
      while (durations.length === round) longest = Math.max(longest, await timeRequest())
    }
    await Promise.all([reloading, load()])
    stalls.push(Math.max(longest, await timeRequest()))
  }
  console.log(`\nA reload of ${figure(profiles)} profiles, ${figure(apis)} APIs and ${figure(hosts)} hosts\n`)
  console.log('| What | ms |\n| --- | --- |')
  console.log(`| the reload, under requests | ${median(durations).toFixed(0)} |`)
  console.log(`| the slowest request meanwhile | ${median(stalls).toFixed(0)} |`)
}
