import { FULL_LOAD } from './load.js'
import { precompileCommand } from './precompile.js'
import { NO_POSTGRES, sharePostgres } from './stores.js'

/** Starts one PostgreSQL for the whole run. No test cuts its power, so it need not wait for the disk. */
export default async function setup() {
  // Every Node process that a test starts would parse these certificates, and no test leaves loopback.
  delete process.env.NODE_EXTRA_CA_CERTS
  // Load tests measure memory and speed, so they run the command just as it ships.
  if (!FULL_LOAD) await precompileCommand()
  return NO_POSTGRES ? undefined : sharePostgres({ settings: { fsync: 'off' } })
}
