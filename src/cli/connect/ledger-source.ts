import type { Command } from 'commander'
import type { LedgerPage } from '../../store/ledger/search.js'
import type { Progress, Verification, VerifyOptions } from '../../store/ledger/verify.js'
import type { LedgerAccess, Location } from '../../store/open.js'
import { withLocalProgress, withProgress } from '../terminal/progress.js'
import { AdminClient, type RequestFields, sourceOf } from './admin-client.js'

const VERIFYING = 'Verifying entries'

/** The ledger as a command reads it. */
export interface LedgerSource extends Pick<LedgerAccess, 'verify' | 'checkpoint'> {
  page(query: RequestFields): Promise<LedgerPage>
}

/** Reads the ledger through the gateway if one is running, and otherwise straight from its store. */
export async function withLedger<R>(command: Command, read: (ledger: LedgerSource) => Promise<R>): Promise<R> {
  const admin = await AdminClient.find(command)
  if (admin === undefined) return withLedgerAccess(command, read)
  const running = async (): Promise<Progress | undefined> =>
    (await admin.call<{ running?: Progress }>('GET', '/v1/ledger/verification')).running
  return read({
    page: (query) => admin.call('GET', '/v1/ledger', query),
    verify: (options) => withProgress(VERIFYING, running, admin.call('POST', '/v1/ledger/verify', { ...options })),
    checkpoint: () => admin.call('GET', '/v1/ledger/checkpoint'),
  })
}

/** Reads the ledger straight from the store. */
export async function withLedgerAccess<R>(command: Command, read: (ledger: LedgerSource) => Promise<R>): Promise<R> {
  const { openLedger } = await import('../../store/open.js')
  const { searchLedger } = await import('../../store/ledger/search.js')
  const { ledgerQuery } = await import('../../api/admin/ledger.js')
  const { parseInput } = await import('../../config/issues.js')
  const ledger = await openLedger(await locationOf(command))
  const page = (query: RequestFields): Promise<LedgerPage> => {
    const search = parseInput(ledgerQuery, query)
    if ('detail' in search) throw new Error(search.detail)
    return searchLedger(ledger.reader, search)
  }
  const verify = (options?: VerifyOptions): Promise<Verification> =>
    withLocalProgress(VERIFYING, (progress) => ledger.verify({ ...options, progress }))
  return read({ page, verify, checkpoint: ledger.checkpoint }).finally(ledger.close)
}

/** Returns where the store is. The rest of the config is not read, so its variables need not be set. */
export async function locationOf(command: Command): Promise<Location> {
  if (process.env.METEGATE_ADMIN_URL) {
    throw new Error(
      'This command opens the store that the config names, not a gateway elsewhere. Unset METEGATE_ADMIN_URL.',
    )
  }
  const source = await sourceOf(command)
  const data = source.data()
  const read = (key: string): string | undefined => (key in data ? source.fill(String(data[key]), [key]) : undefined)
  const secrets = { secret: read('secret'), next_secret: read('next_secret'), secretFile: source.fileOf('secret') }
  return { state: source.stateDir(), store: read('store'), ...secrets }
}
