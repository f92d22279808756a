/** The column types that SQLite and PostgreSQL spell differently. */
export interface ColumnTypes {
  integer: string
  bytes: string
  /** Text that sorts by its bytes. */
  key: string
}

/** Store format N is the result of the first N migrations. A released one is never changed. */
const MIGRATIONS: ((types: ColumnTypes) => string)[] = [
  ({ integer, bytes, key }) => `
    CREATE TABLE state (key ${key} PRIMARY KEY, value TEXT NOT NULL, drop_at ${integer});
    CREATE INDEX state_drop_at ON state (drop_at) WHERE drop_at IS NOT NULL;
    CREATE TABLE backlog (id ${integer} PRIMARY KEY, writes TEXT NOT NULL);
    CREATE TABLE chains (chain ${integer} PRIMARY KEY, owner TEXT, lease_until ${integer});
    CREATE TABLE ledger (
      chain ${integer} NOT NULL, seq ${integer} NOT NULL, count ${integer} NOT NULL, time ${integer} NOT NULL,
      mac TEXT NOT NULL, body TEXT NOT NULL,
      PRIMARY KEY (chain, seq)
    );
    CREATE TABLE segments (
      chain ${integer} NOT NULL, first_seq ${integer} NOT NULL, last_seq ${integer} NOT NULL,
      first_time ${integer} NOT NULL, last_time ${integer} NOT NULL, bloom ${bytes} NOT NULL, open TEXT NOT NULL,
      PRIMARY KEY (chain, last_seq)
    );`,
  // Format 2 has the same tables. Its settles list what they return, which a reader of format 1 would add up wrongly.
  // Its times may also be ahead of its dates, by the corrections in the clock's row. Its blocks are compact or packed.
  // A node of 0.1.0 checks the format only when it starts. It names `owner` in every lease and commit, which now fail.
  () => 'ALTER TABLE chains RENAME COLUMN owner TO holder',
]

export const TABLES = ['state', 'chains', 'ledger', 'segments']
export const STORE_FORMAT = MIGRATIONS.length

/** The scripts that bring a store of format `found` up to date. Throws for a store from a newer version. */
export function migrationsFrom(found: number, types: ColumnTypes): string[] {
  if (found > STORE_FORMAT) {
    throw new Error(
      `The store has format ${found} and this Metegate knows up to ${STORE_FORMAT}. It was left untouched; upgrade Metegate.`,
    )
  }
  return MIGRATIONS.slice(found).map((migration) => migration(types))
}
