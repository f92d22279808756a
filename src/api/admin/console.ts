// The console's files. They hold no data: the pages get all of it from the admin API.
import { readFile } from 'node:fs/promises'
import type { MiddlewareHandler } from 'hono'
import { secureHeaders } from 'hono/secure-headers'
import { getMimeType } from 'hono/utils/mime'
import { Refusal } from '../../grants/refusal.js'
import { refusalResponse } from '../framework/route.js'
import type { AdminApi } from './app.js'

const BUILT = new URL('../../console/', import.meta.url)
const [NONE, SELF] = [["'none'"], ["'self'"]]

export function browserRules(): MiddlewareHandler {
  return secureHeaders({
    contentSecurityPolicy: {
      ...{ defaultSrc: NONE, scriptSrc: SELF, styleSrc: SELF, imgSrc: SELF, connectSrc: SELF },
      ...{ baseUri: NONE, formAction: NONE, frameAncestors: NONE, requireTrustedTypesFor: ["'script'"] },
    },
    xFrameOptions: 'DENY',
    // That would bind every other port and subdomain of the host too, which is not ours to decide.
    strictTransportSecurity: false,
  })
}

export function addConsole({ app }: AdminApi): void {
  app.get('/', (context) => context.redirect('/console/'))
  app.get('/console/assets/:file{[\\w-]+\\.\\w+}', ({ req }) =>
    built(`assets/${req.param('file')}`, 'max-age=31536000, immutable'),
  )
  app.get('/console/*', () => built('index.html', 'no-store'))
}

/** The errors that a client can cause by asking for a name that is not a file of the build. */
const NO_SUCH_FILE = ['ENOENT', 'EISDIR', 'ENOTDIR', 'ENAMETOOLONG']

async function built(path: string, cacheControl: string): Promise<Response> {
  const content = await readFile(new URL(path, BUILT)).catch((error: NodeJS.ErrnoException) => {
    if (!NO_SUCH_FILE.includes(error.code ?? '')) throw error
  })
  if (content === undefined) return refusalResponse(new Refusal('not_found', `The console's build has no ${path}.`))
  return new Response(content, { headers: { 'content-type': getMimeType(path) ?? '', 'cache-control': cacheControl } })
}
