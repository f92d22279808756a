import { z } from 'zod'
import type { Fetcher } from '../../doors/egress/fetch/fetcher.js'
import { fetched, fetchRequest, webAddress } from '../../doors/egress/fetch/schema.js'
import type { Caller } from '../../gate/authenticate.js'
import { Refusal } from '../../grants/refusal.js'
import { alreadySent } from '../../http/server/hono.js'
import { SendQueue } from '../../http/server/send-queue.js'
import { type JsonApi, nothing } from '../framework/route.js'

export function addFetchRoutes(api: JsonApi<Caller>, fetcher: Fetcher): void {
  api.post('/v1/fetch', {
    summary: 'Read a web page',
    input: fetchRequest,
    output: fetched,
    handler: async ({ caller, input, context, cancellation }) => {
      const page = await fetcher.fetch(caller, input, cancellation)
      if (page instanceof Refusal) return page
      // A page can be large, so it counts against the memory for replies until its client has read it.
      const body = `${JSON.stringify(page)}\n`
      const length = String(Buffer.byteLength(body))
      const { res } = context.env
      res.writeHead(200, ['content-type', 'application/json', 'cache-control', 'no-store', 'content-length', length])
      new SendQueue(res, fetcher.memory).end(body)
      return alreadySent()
    },
  })

  api.post('/v1/fetch/yield', {
    summary: 'Report how many items you parsed from a page',
    input: z.strictObject({ url: webAddress, items: z.int().min(0).max(1_000_000) }),
    output: nothing,
    handler: async ({ caller, input }) =>
      (await fetcher.door.reportYield(caller, new URL(input.url), input.items)) ?? {},
  })
}
