import { readFileSync, rmSync } from 'node:fs'
import { parse } from 'yaml'
import { prepareGateway } from '../../support/gateway.js'
import { startSites } from './support.js'

/**
 * Serves the config that `init --preset site` writes, in front of `origin`. `site` adds keys to its one site. Each of its
 * `offers` is laid over the offer that the preset has in a comment.
 */
export async function startPreset(origin, site = {}, options = {}) {
  const project = await prepareGateway({})
  const { code, stderr } = await project.cli(['init', '--preset', 'site', '--force'])
  if (code !== 0) throw new Error(stderr)
  const written = readFileSync(project.file, 'utf8')
  const { sites, profiles } = parse(written.replace(/^( {4})# (?=offers:| )/gm, '$1'))
  const offers = site.offers?.map((offer) => ({ ...sites.main.offers[0], ...offer }))
  rmSync(project.dir, { recursive: true })
  const main = { ...sites.main, listen: '127.0.0.1:0', origin: origin.url, ...site, offers }
  // On a starved machine the gateway would rightly shed load, which is not what is being looked at here.
  const gateway = await startSites({ sites: { main }, profiles, overload: { lag: '1m' } }, options)
  return Object.assign(gateway, { profiles })
}
