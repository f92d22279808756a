import { z } from 'zod'
import { count, section, text } from '../../config/values.js'
import { type HostAdmin, hostSchema } from '../../hosts/admin.js'
import type { AdminApi } from '../framework/route.js'

/** Bounds the size of one reply. The value is a round guess. */
const MAX_HOSTS = 10_000

const reasonInput = section({ reason: text.pipe(z.string().max(500)).optional() })

export function addHostRoutes(api: AdminApi, hosts: HostAdmin): void {
  api.get('/v1/hosts', {
    summary: 'Hosts that the fleet has visited: first those that need a person, then the busiest',
    roles: ['auditor'],
    teams: 'refused',
    input: section({ limit: count.default(1000) }),
    output: z.array(hostSchema),
    handler: ({ input }) => hosts.list(Math.min(input.limit, MAX_HOSTS)),
  })

  api.get('/v1/hosts/:id', {
    summary: 'One host, with its closed URLs',
    roles: ['auditor'],
    teams: 'refused',
    output: hostSchema,
    handler: ({ id }) => hosts.show(id),
  })

  api.post('/v1/hosts/:id/block', {
    summary: 'Close a host to the whole fleet',
    roles: [],
    teams: 'refused',
    input: reasonInput,
    output: hostSchema,
    handler: ({ id, caller, input }) => hosts.block(id, caller.name, input.reason),
  })

  api.post('/v1/hosts/:id/clear', {
    summary: 'Open a host and its URLs again, and forget its usual yield',
    roles: [],
    teams: 'refused',
    input: reasonInput,
    output: hostSchema,
    handler: ({ id, caller, input }) => hosts.clear(id, caller.name, input.reason),
  })
}
