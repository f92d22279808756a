import { describe, expect, onTestFinished, test } from 'vitest'
import { withPoint } from '#metegate/hosts/stats/history'
import { TrafficBreakdown } from '#metegate/monitor/stats/breakdown'
import { spikeIn } from '#metegate/monitor/stats/spike'
import { startGateway } from '../support/gateway.js'
import { eventually, freePort, startOrigin } from '../support/http.js'
import { partial } from '../support/narrow.js'
import { STORES } from '../support/stores.js'

const sum = (values) => values.reduce((total, value) => total + value, 0)

describe.each(STORES)('on %s', (store) => {
  async function start() {
    const origin = await startOrigin()
    const pay = { class: 'write', apis: ['shop/pay', 'down'], cost: { usd: 'args.amount' }, spend: { usd: 100 } }
    const config = {
      apis: { shop: { url: origin.url }, down: { url: `http://127.0.0.1:${await freePort()}` } },
      profiles: { job: { allow: { look: { apis: ['shop'], calls: 5 }, pay } } },
    }
    const first = await startGateway(config, { store })
    const nodes = store === 'postgres' ? [first, await startGateway(config, { join: first })] : [first]
    onTestFinished(async () => {
      await Promise.all(nodes.map((node) => node.close()))
      origin.close()
    })
    return nodes
  }

  test('charts and rankings add up over nodes and restarts, and leave out spend that was returned', async () => {
    const nodes = await start()
    const [first, last] = [nodes[0], nodes.at(-1)]
    const { id, token } = await first.issue('job', { agent: 'buyer' })
    for (let call = 0; call < 8; call++) await nodes[call % nodes.length].send('/api/shop/items', { token })
    await last.send('/api/shop/pay', { token, json: { amount: '0.1' } })
    await last.send('/api/down/', { token, json: { amount: '50' } })
    await last.send('/api/shop/items')
    await last.stop()
    await last.start()
    await last.send('/api/shop/pay', { token, json: { amount: '0.2' } })

    for (const range of ['15m', '3h', '24h', '7d']) {
      const { doors, grants } = await eventually(async () => {
        const activity = await first.succeed(`/v1/activity?range=${range}`)
        return activity.grants[0]?.spend?.usd === '0.3' && activity
      })
      expect([sum(doors.tools.allowed), sum(doors.tools.refused), sum(doors.egress.allowed)]).toEqual([8, 4, 0])
      expect(grants).toEqual([
        { grant: id, agent: 'buyer', task: 'task', allowed: 8, refused: 3, spend: { usd: '0.3' } },
        { allowed: 0, refused: 1 },
      ])
    }
  })

  test('a search that runs out of time says how far it came, and going on misses nothing', async () => {
    const nodes = await start()
    for (let index = 0; index < 12; index++) await nodes[index % nodes.length].issue('job', { agent: `a${index % 3}` })
    const expected = (await nodes[0].ledger({ agent: 'a1' })).map(({ id }) => id)
    expect(expected).toHaveLength(4)
    for (const direction of ['forward', 'backward']) {
      const pages: Untyped[] = [{ more: true, cursor: '', entries: [] }]
      while (pages.at(-1).more) {
        pages.push(
          await nodes[0].succeed(`/v1/ledger?agent=a1&within=0ms&direction=${direction}&cursor=${pages.at(-1).cursor}`),
        )
      }
      expect(pages.filter(({ reached }) => reached).length).toBeGreaterThan(5)
      const found = pages.flatMap(({ entries }) => entries.map(({ id }) => id))
      expect(found.toSorted()).toEqual(expected.toSorted())
    }
  })
})

describe('why traffic rose', () => {
  /** Each agent's requests in steps of ten seconds. */
  function timeline(agents: Record<string, number[]>) {
    const tools = Object.values(agents)[0].map((_, step) =>
      Object.entries(agents).map(([agent, counts]) => {
        const share = { agent, allowed: counts[step], refused: 0 }
        return {
          ...share,
          agents: [share],
          trees: [{ ...share, grant: `g_${agent}` }],
          grants: [{ ...share, grant: `g_${agent}` }],
        }
      }),
    )
    const none = tools.map(() => [])
    return {
      start: 0,
      stepMs: 10_000,
      now: tools.length * 10_000,
      doors: { models: none, tools, egress: none, site: none },
    }
  }

  test('it is the agent that grew, and not the one that was always largest', () => {
    const rise = spikeIn(timeline({ big: Array(8).fill(1000), small: [10, 10, 10, 10, 750, 10, 770, 10] }))
    expect(rise).toMatchObject({
      since: '1970-01-01T00:00:40.000Z',
      until: '1970-01-01T00:01:10.000Z',
      before: 101,
      during: 151,
    })
    expect(rise.causes).toMatchObject([{ agent: 'small', before: 1, during: 51, busiest: { grant: 'g_small' } }])
  })

  test('a time picks one rise of several', () => {
    const two = timeline({
      steady: Array(8).fill(10),
      early: [0, 0, 90, 0, 0, 0, 0, 0],
      late: [0, 0, 0, 0, 0, 0, 300, 0],
    })
    expect([spikeIn(two).causes[0].agent, spikeIn(two, 'tools', 25_000).causes[0].agent]).toEqual(['late', 'early'])
  })

  test('traffic that starts from nothing has risen', () => {
    expect(spikeIn(timeline({ first: [0, 0, 0, 0, 50, 50, 50, 50] }))).toMatchObject({
      before: 0,
      during: 5,
      causes: [{ agent: 'first' }],
    })
  })

  test.each([
    ['follows the spike at once', [0, 0, 900, 0, 0, 0, 0, 0], [0, 0, 0, 40, 40, 40, 40, 40]],
    ['starts after a pause', [0, 900, 300, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 25, 40]],
    ['began before the spike', [0, 0, 0, 0, 900, 0, 0, 0], [0, 0, 0, 40, 40, 40, 40, 40]],
  ])('a loop that is still running comes before a finished spike, if it %s', (_, finished, loop) => {
    const rise = spikeIn(timeline({ steady: Array(8).fill(10), finished, loop }))
    expect(rise).toMatchObject({ ongoing: true, stands_out: true, before: 1, causes: [{ agent: 'loop' }] })
  })

  test('nobody stands out of twenty agents that grew alike, but two that grew alone do', () => {
    const fleet = (growing) =>
      Array.from({ length: 20 }, (_, index) => [`a${index}`, [5, 5, 5, index < growing ? 100 + index : 5]])
    const standsOut = (growing) => spikeIn(timeline(Object.fromEntries(fleet(growing)))).stands_out
    expect([20, 2].map(standsOut)).toEqual([false, true])
  })

  test.each([[[0, 0, 0, 0]], [[100, 104, 98, 103]], [[400, 300, 100, 50]]])('%j has no rise', (counts) => {
    expect(spikeIn(timeline({ only: counts })).causes).toEqual([])
  })
})

test('of many shares, the leaders by each measure are kept', () => {
  const shares = new TrafficBreakdown('grant')
  for (let index = 1; index <= 1000; index++)
    shares.add({ grant: `g${index}`, allowed: (index * 7) % 1000, refused: 0 })
  shares.add({ grant: 'refused', allowed: 0, refused: 1 })
  shares.add({ grant: 'spender', allowed: 1, refused: 0, spend: { eur: '0.01' } })
  shares.prune(2)
  expect([...shares.all()].map(({ grant, allowed }) => [grant, allowed])).toEqual([
    ['g857', 999],
    ['g714', 998],
    ['refused', 0],
    ['spender', 1],
  ])
})

test("a host's history stays bounded, with every minute of its last hour", () => {
  let points = []
  for (let second = 60; second <= 6 * 3600; second += 20) points = withPoint(points, partial({ time: second * 1000 }))
  const minutes = points.map(({ time }) => time / 60_000)
  expect(minutes.length).toBeLessThanOrEqual(120)
  expect(minutes.slice(-60)).toEqual(Array.from({ length: 60 }, (_, index) => 301 + index))
  expect(360 - minutes[0]).toBeGreaterThan(180)
})
