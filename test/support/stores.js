import { createDatabase, INITDB, startPostgres } from './postgres.js'
import { lacks } from './programs.js'

export const NO_POSTGRES = lacks(INITDB, 'PostgreSQL (apt install postgresql)')

/** Behaviour tests run on each: `describe.each(STORES)('… on %s', (store) => …)`. */
export const STORES = NO_POSTGRES ? ['sqlite'] : ['sqlite', 'postgres']

/**
 * Starts the server that `storeSettings` uses, in this process and in those that it starts. Gives what stops it.
 * `options` are those of `startPostgres`.
 */
export async function sharePostgres(options) {
  const server = await startPostgres(options)
  process.env.METEGATE_TEST_POSTGRES = server.url
  return () => server.close()
}

/** The keys that a config needs for a new, empty store of this kind. `server` is the URL of a server of your own. */
export async function storeSettings(store, server = process.env.METEGATE_TEST_POSTGRES) {
  if (store === 'sqlite') return {}
  if (store !== 'postgres') throw new Error(`no such store: ${store}`)
  if (server === undefined) throw new Error('no PostgreSQL is running: call sharePostgres first')
  return { store: await createDatabase(server), secret: 'the secret that the nodes of a test share' }
}
