import { join } from 'node:path'

/** Where a gateway publishes its CA's certificate. The key is sealed in the store, and is never in a file. */
export function caCertificatePath(stateDir: string): string {
  return join(stateDir, 'ca.pem')
}
