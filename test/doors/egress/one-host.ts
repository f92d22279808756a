import { onTestFinished } from 'vitest'
import { startWeb } from './web.js'

/** Starts a gateway, one host and one agent, which last until the test ends. `entry` is the host's config. */
export async function startOneHost(entry = {}, options = {}) {
  const web = await startWeb({ site: entry }, options)
  onTestFinished(() => web.close())
  return { web, site: web.sites.site, agent: await web.agent() }
}
