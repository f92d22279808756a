import { z } from 'zod'
import { type Fetcher, fetched, fetchRequest, webAddress } from '../doors/egress/fetch/fetcher.js'
import type { Caller } from '../gate/callers.js'
import { type Api, nothing } from './route.js'

export function addFetchRoutes(api: Api<Caller>, fetcher: Fetcher): void {
  api.add(
    { method: 'POST', path: '/v1/fetch', summary: 'Read a web page', input: fetchRequest, output: fetched },
    ({ who, input, context, gone }) => {
      const left = new AbortController()
      const { outgoing } = context.env
      const leave = (): void => left.abort()
      if (gone()) leave()
      outgoing.once('close', leave)
      return fetcher.fetch(who, input, left.signal).finally(() => outgoing.off('close', leave))
    },
  )

  api.add(
    {
      method: 'POST',
      path: '/v1/fetch/yield',
      summary: 'Report how many items you parsed from a page',
      input: z.strictObject({ url: webAddress, items: z.int().min(0).max(1_000_000) }),
      output: nothing,
    },
    async ({ who, input }) => (await fetcher.door.reportYield(who, new URL(input.url), input.items)) ?? {},
  )
}
