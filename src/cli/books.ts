import type { Command } from 'commander'
import type { Checkpoint } from '../store/checkpoints.js'
import type { Location } from '../store/open.js'
import type { Page } from '../store/search.js'
import type { Progress, Scrutiny, Verification } from '../store/verify.js'
import { Admin, type Fields, sourceOf } from './admin.js'
import { counting, withProgress } from './progress.js'

const VERIFYING = 'Verifying entries'

/** The ledger as a command reads it. */
export interface LedgerSource {
  page(query: Fields): Promise<Page>
  verify(scrutiny?: Scrutiny): Promise<Verification>
  checkpoint(): Promise<Checkpoint>
}

/** Through the gateway if it is running, and otherwise straight from its store. */
export async function withLedger<R>(command: Command, read: (ledger: LedgerSource) => Promise<R>): Promise<R> {
  const admin = await Admin.find(command)
  if (admin === undefined) return withBooks(command, read)
  const running = async (): Promise<Progress | undefined> =>
    (await admin.call<{ running?: Progress }>('GET', '/v1/ledger/verification')).running
  return read({
    page: (query) => admin.call('GET', '/v1/ledger', query),
    verify: (scrutiny) => withProgress(VERIFYING, running, admin.call('POST', '/v1/ledger/verify', { ...scrutiny })),
    checkpoint: () => admin.call('GET', '/v1/ledger/checkpoint'),
  })
}

export async function withBooks<R>(command: Command, read: (ledger: LedgerSource) => Promise<R>): Promise<R> {
  const { openBooks } = await import('../store/open.js')
  const { searchLedger } = await import('../store/search.js')
  const { ledgerQuery } = await import('../api/ledger.js')
  const { parseInput } = await import('../config/issues.js')
  const books = await openBooks(await locationOf(command))
  const page = (query: Fields): Promise<Page> => {
    const search = parseInput(ledgerQuery, query)
    if ('detail' in search) throw new Error(search.detail)
    return searchLedger(books.reader, search)
  }
  const verify = (scrutiny?: Scrutiny): Promise<Verification> =>
    counting(VERIFYING, (progress) => books.verify({ ...scrutiny, progress }))
  return read({ page, verify, checkpoint: books.checkpoint }).finally(books.close)
}

/** Where the store is. The rest of the config, and the variables that it needs, are left unread. */
export async function locationOf(command: Command): Promise<Location> {
  if (process.env.METEGATE_ADMIN_URL) {
    throw new Error(
      'This command opens the store that the config names, not a gateway elsewhere. Unset METEGATE_ADMIN_URL.',
    )
  }
  const source = await sourceOf(command)
  const data = source.data()
  const read = (key: string): string | undefined => (key in data ? source.fill(String(data[key]), [key]) : undefined)
  return { state: source.stateDir(), store: read('store'), secret: read('secret') }
}
