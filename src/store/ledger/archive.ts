import { keychainOf, type Location, openSql } from '../open.js'
import { StoreReader } from '../reader.js'
import { type Archived, Archiver } from './archiver.js'
import { auditOrThrow, type Progress } from './verify.js'

/** Verifies the ledger and moves the entries up to a time into files, from a command beside running gateways. */
export async function archiveLedger(
  location: Location,
  before: number,
  directory: string,
  progress?: Progress,
): Promise<Archived> {
  const keychain = keychainOf(location)
  const sql = await openSql(location)
  try {
    const reader = new StoreReader(sql, keychain)
    await keychain.load(reader)
    // Nodes of 0.1.0 may be running on it, and they do not know all that an archive now writes.
    if (keychain.isFormat1) throw new Error('The store has not been upgraded yet. Run `metegate serve` once first.')
    await auditOrThrow(reader, keychain, location.state, progress)
    return await (await Archiver.open(reader, sql, keychain)).archive({ before, directory })
  } finally {
    await sql.close()
  }
}
