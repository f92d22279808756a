import { NO_POSTGRES, sharePostgres } from './stores.js'

/** Starts one PostgreSQL for the whole run. No test cuts its power, so it need not wait for the disk. */
export default function setup() {
  // Every Node process that a test starts would parse these certificates, and no test leaves loopback.
  delete process.env.NODE_EXTRA_CA_CERTS
  return NO_POSTGRES ? undefined : sharePostgres({ settings: { fsync: 'off' } })
}
