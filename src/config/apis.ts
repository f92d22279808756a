import type { z } from 'zod'
import { classKeys } from './classes.js'
import { headers, httpUrl, section } from './values.js'

export const api = section({
  url: httpUrl.refine((url) => !/[?#]|\/\/[^/]*@/.test(url), "an API's URL has no query or credentials; use `headers`"),
  headers: headers.default({}),
  ...classKeys,
})

export type ApiConfig = z.output<typeof api>
