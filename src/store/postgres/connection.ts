// What stands between a node and a managed PostgreSQL: TLS with a private CA, and a connection pooler.
import pg from 'pg'

/** Which of two clients asks in each turn. A busy pooler could keep them apart by chance, but hardly for so long. */
const PROBE_ORDER = [0, 0, 1, 1, 0, 1, 0, 0, 1, 1, 0, 1]

const TRANSACTION_POOLER =
  'it is behind a pooler in transaction or statement mode, such as PgBouncer with `pool_mode = transaction`. ' +
  'Metegate needs sessions of its own, for LISTEN and prepared statements. ' +
  'Point `store` at the direct port of PostgreSQL, or at a pool with `pool_mode = session`'

const UNKNOWN_CA =
  "Unlike psql, Metegate checks the server's certificate in every `sslmode` that uses TLS. " +
  "Add `sslrootcert=/path/to/ca.pem` to the `store` URL, naming the file with your provider's CA certificate"

/** What to do about an error, by its code in Node or its SQLSTATE. */
const ADVICE: Record<string, string> = {
  DEPTH_ZERO_SELF_SIGNED_CERT: UNKNOWN_CA,
  SELF_SIGNED_CERT_IN_CHAIN: UNKNOWN_CA,
  UNABLE_TO_GET_ISSUER_CERT: UNKNOWN_CA,
  UNABLE_TO_GET_ISSUER_CERT_LOCALLY: UNKNOWN_CA,
  UNABLE_TO_VERIFY_LEAF_SIGNATURE: UNKNOWN_CA,
  ERR_TLS_CERT_ALTNAME_INVALID:
    'Connect by a name that the certificate has. If it has none that you can use, and its CA signs only your own ' +
    'servers, check the CA alone with `sslmode=verify-ca&uselibpqcompat=true`',
  // A prepared statement is missing or exists already, as when a pooler is switched under a running node.
  '26000': `Probably ${TRANSACTION_POOLER}`,
  '42P05': `Probably ${TRANSACTION_POOLER}`,
}

/**
 * The URL as the driver should get it. The driver takes these modes for `verify-full`, but prints a warning that its
 * next major version will not. Naming the mode keeps the check, and spares the warning.
 */
export function connectionStringOf(url: string): string {
  if (/[?&]uselibpqcompat=true(&|$)/.test(url)) return url
  return url.replace(/(?<=[?&]sslmode=)(prefer|require|verify-ca)(?=&|$)/g, 'verify-full')
}

/** The host, port and database of a URL, for messages. Its TLS settings are left out, since the driver would read its files. */
export function addressOf(url: string): string {
  const { host, port, database } = new pg.Client({ connectionString: url.replace(/(?<=[?&])ssl\w*=[^&]*/g, '') })
  return `${host}:${port}/${database}`
}

/** The message of an error, with its cure if one is known. */
export function reasonOf(cause: unknown): string {
  // A host with several addresses fails with one error for each, and no message of its own.
  if (cause instanceof AggregateError) return reasonOf(cause.errors[0])
  if (!(cause instanceof Error)) return String(cause)
  const advice = 'code' in cause ? ADVICE[String(cause.code)] : undefined
  return advice === undefined ? cause.message : `${cause.message.replace(/[.:]? *$/, '')}. ${advice}.`
}

/**
 * Throws unless each connection has a server process to itself. A pooler that reuses the last idle process shows the
 * same one to both clients, and one that takes turns shows several to one. The probe sets nothing in the sessions,
 * which such a pooler would pass on to its other clients.
 */
export async function checkOwnSessions(url: string, timeoutMs: number): Promise<void> {
  const settings = {
    connectionString: connectionStringOf(url),
    connectionTimeoutMillis: timeoutMs,
    query_timeout: timeoutMs,
  }
  const clients = [new pg.Client(settings), new pg.Client(settings)]
  const processes = clients.map(() => new Set<number>())
  try {
    // A broken connection fails its queries, which is where it is dealt with.
    await Promise.all(clients.map((client) => client.on('error', () => undefined).connect()))
    for (const index of PROBE_ORDER) {
      processes[index]?.add((await clients[index]?.query('SELECT pg_backend_pid() AS pid'))?.rows[0].pid)
    }
  } finally {
    await Promise.all(clients.map((client) => client.end()))
  }
  const seen = processes.flatMap((pids) => [...pids])
  if (seen.length !== clients.length || seen[0] === seen[1]) throw new Error(`${TRANSACTION_POOLER}.`)
}
