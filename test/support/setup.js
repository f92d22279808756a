import { NO_POSTGRES, sharePostgres } from './stores.js'

/** One PostgreSQL for the whole run. No test cuts its power, so it need not wait for the disk. */
export default function setup() {
  return NO_POSTGRES ? undefined : sharePostgres({ settings: { fsync: 'off' } })
}
