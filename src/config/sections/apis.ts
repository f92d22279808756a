import { z } from 'zod'
import { duration, headers, httpUrl, list, positive, section, text } from '../values.js'
import { classKeys } from './classes.js'

export const WITH_USER = /\/\/[^/]*@/
/** The relay writes these itself. */
const RESERVED_HEADER = /^(connection|content-length|expect|keep-alive|transfer-encoding|upgrade)$/

/** The headers that the gateway adds to each request to an upstream. */
export const upstreamHeaders = headers
  .refine(
    (given) => !Object.keys(given).some((name) => RESERVED_HEADER.test(name)),
    'headers that frame a message, such as Connection and Content-Length, cannot be set',
  )
  .default({})

/** The client credentials grant of RFC 6749, section 4.4. */
const oauth = section({
  token_url: httpUrl.refine((url) => !WITH_USER.test(url), 'put credentials in `client_id` and `client_secret`'),
  client_id: text,
  client_secret: text.pipe(z.string().trim()),
  scope: list(text).default([]),
  auth: z.enum(['basic', 'post']).default('basic'),
  params: z.record(z.string(), text).default({}),
})

export type OAuthConfig = z.output<typeof oauth>

/** HTTP's Basic scheme (RFC 7617), which git's hosts use. */
const basic = section({
  username: text.refine((name) => !name.includes(':'), 'a user name cannot have a colon'),
  password: text.pipe(z.string().trim()),
})

export const api = section({
  url: httpUrl.refine(
    (url) => !/[?#]/.test(url) && !WITH_USER.test(url),
    "an API's URL has no query or credentials; use `headers`",
  ),
  headers: upstreamHeaders,
  basic: basic.optional(),
  oauth: oauth.optional(),
  interval: duration.prefault('0s'),
  concurrency: positive.optional(),
  max_wait: duration.prefault('30s'),
  ...classKeys,
})
  .refine((written) => written.oauth === undefined || !('authorization' in written.headers), {
    path: ['oauth'],
    error: '`oauth` sets the Authorization header; remove one of the two',
  })
  .refine((written) => written.basic === undefined || !('authorization' in written.headers || written.oauth), {
    path: ['basic'],
    error: '`basic` sets the Authorization header; remove it, or else `oauth` or that header',
  })
  .overwrite((written) => {
    if (written.basic === undefined) return written
    const pair = Buffer.from(`${written.basic.username}:${written.basic.password}`).toString('base64')
    return { ...written, headers: { ...written.headers, authorization: `Basic ${pair}` } }
  })

export type ApiConfig = z.output<typeof api>
