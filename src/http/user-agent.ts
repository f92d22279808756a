import { createRequire } from 'node:module'

const { version }: { version: string } = createRequire(import.meta.url)('../../package.json')

/** How the gateway names itself. Many firewalls refuse a request that has no `User-Agent`. */
export const USER_AGENT = `Metegate/${version}`
