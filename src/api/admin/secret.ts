import type { ServicesWith } from '../../gate/open.js'
import { rotatedSchema } from '../../store/keys/rotation.js'
import type { AdminApi } from '../framework/route.js'

export function addSecretRoutes(api: AdminApi, { storage }: ServicesWith<'storage'>): void {
  api.post('/v1/secret/rotate', {
    summary: "Replace the store's secret on every node, with `next_secret` or else a new one",
    roles: [],
    teams: 'refused',
    output: rotatedSchema,
    handler: ({ caller }) => storage.rotation.rotate(caller.name),
  })
}
