import { z } from 'zod'
import { count, duration, readDuration, scalar, section } from '../../config/values.js'
import type { Search } from '../../store/ledger/search.js'
import { searchLedger } from '../../store/ledger/search.js'
import type { Storage } from '../../store/open.js'
import { nothing } from '../framework/route.js'
import { entrySchema } from '../schemas.js'
import type { AdminApi } from './app.js'

const MAX_PAGE = 5000

/** A time, or how long ago. `Date.parse` alone would find a date in "1". */
export const moment = scalar('a time such as 2027-01-31T09:00:00Z, or an age such as 1d', (text) => {
  const age = readDuration(text)
  if (age !== undefined) return Date.now() - age
  return /^\d{4}-\d\d-\d\d/.test(text) ? Date.parse(text) || undefined : undefined
})

const value = z.string().optional()

const filterKeys = {
  grant: value,
  root: value.describe('A root grant, with all of its descendants'),
  agent: value,
  task: value,
  workload: value,
  host: z
    .string()
    .toLowerCase()
    .overwrite((host) => host.replace(/^(https?:\/\/|\*\.)|\.?\/?$/g, ''))
    .optional()
    .describe('A host, with its ports and subdomains'),
  code: value,
  event: value,
  door: value,
  since: moment.optional(),
  until: moment.optional(),
}

export const ledgerQuery = section({
  ...filterKeys,
  direction: z.enum(['forward', 'backward']).default('forward'),
  cursor: z
    .string()
    .regex(/^(end|(\d{1,15}\.\d{1,15}(,|$))*)$/, 'not a cursor')
    .optional(),
  limit: count.default(1000),
  within: duration.optional().describe('Answer after about this long with what has been found, such as 150ms'),
}).transform(
  ({ direction, cursor, limit, within, ...filter }): Search => ({
    filter,
    direction,
    cursor,
    withinMs: within,
    limit: Math.min(limit, MAX_PAGE),
  }),
)

const checkpoint = z.object({
  time: z.string(),
  heads: z.array(z.object({ chain: z.number(), seq: z.number(), mac: z.string() })),
  mac: z.string(),
})

export function addLedgerRoutes(api: AdminApi, storage: Storage): void {
  api.add(
    {
      method: 'GET',
      path: '/v1/ledger',
      summary: 'A page of entries. To follow the ledger, ask again with the cursor',
      roles: ['auditor'],
      input: ledgerQuery,
      output: z.object({
        entries: z.array(entrySchema),
        cursor: z.string(),
        more: z.boolean(),
        reached: value.describe('The time that the search had come to, if `within` stopped it'),
      }),
    },
    async ({ input }) => {
      await storage.store.flush()
      return searchLedger(storage.reader, input)
    },
  )

  api.add(
    {
      method: 'GET',
      path: '/v1/ledger/checkpoint',
      summary: 'The heads of all chains, signed, to keep elsewhere and verify against',
      roles: ['auditor'],
      input: nothing,
      output: checkpoint,
    },
    () => storage.checkpoint(),
  )
}
