// What `POST /v1/fetch` and the `fetch` tool take and give.
import { z } from 'zod'
import { tokenIn } from '../../../gate/tokens.js'

/** Bounds the URL of a fetch and of each of its redirects. It is a round guess. */
export const MAX_URL_LENGTH = 8192

export const webAddress = z
  .url({ protocol: /^https?$/, error: 'must be an absolute http or https URL' })
  .max(MAX_URL_LENGTH, `is past the limit of ${MAX_URL_LENGTH} characters`)

export const fetchRequest = z.strictObject({
  url: webAddress
    .refine((url) => !tokenIn(url), 'holds a token, which is for the gateway alone')
    .describe('The page to read'),
  format: z.enum(['markdown', 'raw']).default('markdown').describe('`raw` gives HTML and files as they are'),
  whole_page: z.boolean().default(false).describe('Keep menus, sidebars, comments and footers in the Markdown'),
  start: z.int().min(0).default(0).describe('The character to start from, to read on in a long page'),
  max_length: z.int().min(2).optional().describe('The most characters to give'),
})

export type FetchRequest = z.output<typeof fetchRequest>

export const fetched = z.object({
  url: z.string().describe('After redirects'),
  status: z.int(),
  content_type: z.string(),
  cache_status: z.string(),
  title: z.string().optional(),
  format: z.enum(['markdown', 'raw', 'base64']).describe('`base64` for a body that is not text'),
  content: z.string(),
  total_length: z.int(),
  next_start: z.int().optional().describe('The `start` that reads on; absent at the end'),
  note: z.string().optional().describe('What the reader should know, such as that much of the page was left out'),
})

export type Fetched = z.output<typeof fetched>

/** A page before it is cut into parts. */
export type WholePage = Omit<Fetched, 'total_length' | 'next_start'>
