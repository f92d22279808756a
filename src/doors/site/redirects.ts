import type { Site } from './site.js'

/** The scheme and the authority of an absolute URL, and then the rest. */
const ABSOLUTE_URL = /^(https?:\/\/[^/\\?#]+)(.*)$/i

/**
 * Gives the public form of a `Location` that leads to the origin server, which a visitor cannot reach. Any other gives
 * undefined. A server writes either its own name there or, as nginx does, the public name with its own scheme and port.
 */
export function publicLocation(site: Site, location = ''): string | undefined {
  const [, written = '', rest] = ABSOLUTE_URL.exec(location) ?? []
  if (site.config.origin === undefined || !URL.canParse(written)) return undefined
  const target = new URL(written)
  const origin = new URL(site.config.origin)
  const hasOurName = target.hostname === origin.hostname || target.hostname === new URL(site.url).hostname
  return hasOurName && target.protocol === origin.protocol && target.port === origin.port ? site.url + rest : undefined
}
