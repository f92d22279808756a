// The console's files. They hold no data: the pages get all of it from the admin API.
import { readFile } from 'node:fs/promises'
import type { MiddlewareHandler } from 'hono'
import { secureHeaders } from 'hono/secure-headers'
import { getMimeType } from 'hono/utils/mime'
import { Refusal } from '../../grants/refusal.js'
import { type AdminApi, refusalResponse } from '../framework/route.js'

const BUILD_DIRECTORY = new URL('../../console/', import.meta.url)
const [NONE, SELF] = [["'none'"], ["'self'"]]

/** Sets the headers that keep a browser from running foreign code in the console, or framing it. */
export function browserRules(): MiddlewareHandler {
  return secureHeaders({
    contentSecurityPolicy: {
      ...{ defaultSrc: NONE, scriptSrc: SELF, styleSrc: SELF, imgSrc: SELF, connectSrc: SELF },
      ...{ baseUri: NONE, formAction: NONE, frameAncestors: NONE, requireTrustedTypesFor: ["'script'"] },
    },
    xFrameOptions: 'DENY',
    // HSTS would bind every other port and subdomain of the host too, which is not the gateway's to decide.
    strictTransportSecurity: false,
  })
}

export function addConsole({ app }: AdminApi): void {
  app.get('/', (context) => context.redirect('/console/'))
  app.get('/console/assets/:file{[\\w-]+\\.\\w+}', ({ req }) =>
    serveFile(`assets/${req.param('file')}`, 'max-age=31536000, immutable'),
  )
  app.get('/console/*', () => serveFile('index.html', 'no-store'))
}

/** The errors that a client can cause by asking for a name that is not a file of the build. */
const NO_SUCH_FILE = ['ENOENT', 'EISDIR', 'ENOTDIR', 'ENAMETOOLONG']

async function serveFile(path: string, cacheControl: string): Promise<Response> {
  const content = await readFile(new URL(path, BUILD_DIRECTORY)).catch((error: NodeJS.ErrnoException) => {
    if (!NO_SUCH_FILE.includes(error.code ?? '')) throw error
  })
  if (content === undefined) return refusalResponse(new Refusal('not_found', `The console's build has no ${path}.`))
  return new Response(content, { headers: { 'content-type': getMimeType(path) ?? '', 'cache-control': cacheControl } })
}
