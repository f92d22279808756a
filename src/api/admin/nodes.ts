import { z } from 'zod'
import { Refusal } from '../../grants/refusal.js'
import { type Fleet, nodeSchema } from '../../monitor/fleet.js'
import type { AdminApi } from '../framework/route.js'

const nodesSchema = z.array(nodeSchema).describe('The live nodes, starting with the one that answers')
const reloadedSchema = z.object({ config: z.string(), changed: z.boolean(), nodes: nodesSchema })

export type Reloaded = z.input<typeof reloadedSchema>

export function addNodeRoutes(api: AdminApi, fleet: Fleet): void {
  api.get('/v1/nodes', {
    summary: 'Each node, with the config that it has in force',
    roles: ['auditor'],
    teams: 'refused',
    output: nodesSchema,
    handler: () => fleet.nodes(),
  })

  api.post('/v1/reload', {
    summary: "Put the whole of this node's config file in force or keep the old one, then have every node load its own",
    roles: [],
    teams: 'refused',
    output: reloadedSchema,
    handler: async ({ caller }) => {
      const before = fleet.own.config
      const nodes = await fleet.reloadAll(caller.name)
      return nodes instanceof Refusal
        ? nodes
        : { config: fleet.own.config, changed: fleet.own.config !== before, nodes }
    },
  })
}
