import { readFileSync, rmSync } from 'node:fs'
import { parse } from 'yaml'
import { prepareGateway } from '../../support/gateway.js'
import { startSites } from './support.js'

/** Serves the config that `init --preset site` writes, in front of `origin`. `site` adds keys to its one site. */
export async function startPreset(origin, site = {}, options = {}) {
  const project = await prepareGateway({})
  const { code, stderr } = await project.cli(['init', '--preset', 'site', '--force'])
  if (code !== 0) throw new Error(stderr)
  const { sites, profiles } = parse(readFileSync(project.file, 'utf8'))
  rmSync(project.dir, { recursive: true })
  const main = { ...sites.main, listen: '127.0.0.1:0', origin: origin.url, ...site }
  // On a starved machine the gateway would rightly shed load, which is not what is being looked at here.
  const gateway = await startSites({ sites: { main }, profiles, overload: { lag: '1m' } }, options)
  return Object.assign(gateway, { profiles })
}
