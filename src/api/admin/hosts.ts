import { z } from 'zod'
import { count, section, text } from '../../config/values.js'
import type { HostAdmin } from '../../hosts/admin.js'
import { FETCH_RESULTS } from '../../hosts/stats/stats.js'
import type { AdminApi } from '../framework/route.js'

/** Bounds the size of one reply. The value is a round guess. */
const MAX_HOSTS = 10_000

const yieldSchema = z.object({ usual: z.number(), recent: z.number() })

const hostSchema = z.object({
  host: z.string().describe('A registrable domain, or a host as the config names it'),
  state: z.enum(['open', 'resuming', 'held', 'closed']),
  closed: z
    .object({ cause: z.enum(['operator', 'challenge', 'refusals']), detail: z.string(), at: z.string() })
    .optional(),
  held_until: z.string().optional(),
  pace: z.object({
    interval_ms: z.number(),
    crawl_delay_ms: z.number().optional(),
    concurrency: z.number().optional(),
  }),
  under_way: z.number().describe('Requests that are waiting or running on the node that answers'),
  requests: z.number(),
  counts: z.record(z.enum(FETCH_RESULTS), z.number()),
  skip_rate: z.number().describe('The share of requests that robots.txt disallowed, from 0 to 1'),
  cache_rate: z.number(),
  join_rate: z.number(),
  yield: yieldSchema.optional().describe('Links a page'),
  reported_yield: yieldSchema.optional().describe('Items a page, as agents report them'),
  alert: z.string().optional(),
  closed_url_count: z.number(),
  closed_urls: z
    .array(z.object({ url: z.string(), status: z.number(), at: z.string() }))
    .optional()
    .describe('Left out of the list'),
  history: z
    .array(z.object({ time: z.string(), interval_ms: z.number(), skip_rate: z.number(), yield: z.number().optional() }))
    .optional()
    .describe('Left out of the list'),
  last_seen: z.string().optional(),
})

const reasonInput = section({ reason: text.pipe(z.string().max(500)).optional() })

export function addHostRoutes(api: AdminApi, hosts: HostAdmin): void {
  api.get('/v1/hosts', {
    summary: 'Hosts that the fleet has visited: first those that need a person, then the busiest',
    roles: ['auditor'],
    input: section({ limit: count.default(1000) }),
    output: z.array(hostSchema),
    handler: ({ input }) => hosts.list(Math.min(input.limit, MAX_HOSTS)),
  })

  api.get('/v1/hosts/:id', {
    summary: 'One host, with its closed URLs',
    roles: ['auditor'],
    output: hostSchema,
    handler: ({ id }) => hosts.show(id),
  })

  api.post('/v1/hosts/:id/block', {
    summary: 'Close a host to the whole fleet',
    roles: [],
    input: reasonInput,
    output: hostSchema,
    handler: ({ id, caller, input }) => hosts.block(id, caller.name, input.reason),
  })

  api.post('/v1/hosts/:id/clear', {
    summary: 'Open a host and its URLs again, and forget its usual yield',
    roles: [],
    input: reasonInput,
    output: hostSchema,
    handler: ({ id, caller, input }) => hosts.clear(id, caller.name, input.reason),
  })
}
