import { pino } from 'pino'
import { Refusal } from '../../grants/refusal.js'
import type { Rotated } from '../keys/rotation.js'
import { type Location, openSql, openStorage } from '../open.js'

/** The lease of the command's own node, which is the config's default. */
const LEASE_MS = 5000

/** Rotates the secret of a store that no gateway on this machine is serving. Nodes elsewhere take part as usual. */
export async function rotateSecret(location: Location): Promise<Rotated> {
  // This throws if there is no store, where a gateway would make one.
  await (await openSql(location)).close()
  const storage = await openStorage({ ...location, lease: LEASE_MS }, pino({ level: 'error' }, process.stderr))
  const rotated = await storage.rotation.rotate('operator').finally(storage.close)
  if (rotated instanceof Refusal) throw new Error(rotated.detail)
  return rotated
}
