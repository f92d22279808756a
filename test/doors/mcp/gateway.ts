// The whole gateway inside the test's process, since these tests start one each and servers behind it too.
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { AdminClient } from '#metegate/cli/connect/admin-client'
import { loadConfig } from '#metegate/config/load'
import { serve } from '#metegate/serve'
import { operatorTokenPath } from '#metegate/store/admin/runtime-info'
import { scratchDir } from '../../support/gateway.js'
import { eventually, send, startOrigin } from '../../support/http.js'
import { STORES, storeSettings } from '../../support/stores.js'

export function scratch() {
  const dir = scratchDir()
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }))
  return dir
}

export async function listening(handler) {
  const origin = await startOrigin(handler)
  onTestFinished(origin.close)
  return origin.url
}

/** A config with one profile, `job`, which may read anything unless `allow` says otherwise. */
export function configWith({ allow = { look: { tools: ['*'] } }, limits, ...rest }) {
  return { profiles: { job: { ttl: '1h', limits, allow } }, ...rest }
}

/** Gives each case a store, in turn, so that a test runs on every store without running any more often. */
export function overStores(cases) {
  return cases.map((one, index) => [...[one].flat(), STORES[index % STORES.length]])
}

/** `store` is one of `STORES`, or another gateway, whose store this one then shares. */
export async function start(settings, store: Untyped = 'sqlite') {
  const stored = store.stored ?? (await storeSettings(store))
  const file = join(scratch(), 'metegate.yaml')
  const load = (given) => {
    const listen = { gateway: '127.0.0.1:0', admin: '127.0.0.1:0' }
    writeFileSync(file, JSON.stringify({ listen, state: 'state', drain: '0s', ...stored, ...configWith(given) }))
    return loadConfig(file)
  }
  const logged = []
  const gateway = await serve(load(settings), { write: (line) => void logged.push(line) })
  let stopping
  const stop = () => (stopping ??= gateway.close())
  onTestFinished(stop)

  const url = gateway.gateway
  const admin = new AdminClient(
    gateway.admin,
    readFileSync(operatorTokenPath(gateway.config.value.state), 'utf8').trim(),
  )
  const ledger = async (filter) => {
    const { entries } = await admin.call<Untyped>('GET', '/v1/ledger', { limit: 5000 })
    return entries.filter((entry) => Object.entries(filter).every(([key, value]) => entry[key] === value))
  }
  return {
    url,
    stored,
    admin,
    state: gateway.config.value.state,
    stop,
    /** The lines of its log. */
    logged,
    ledger,
    /** The first entry that matches, once there is one. */
    entry: (filter) => eventually(async () => (await ledger(filter))[0]),
    reload: (given) => gateway.config.replace(load(given)),
    issue: () => admin.call<Untyped>('POST', '/v1/grants', { profile: 'job', agent: 'agent', task: 'task' }),
    revoke: (id) => admin.call<Untyped>('POST', '/v1/grants/revoke', { id }),
    approvals: () => admin.call<Untyped>('GET', '/v1/approvals'),
    approve: (id) => admin.call<Untyped>('POST', `/v1/approvals/${id}/approve`),
    budget: async (token) => (await send(`${url}/v1/grant`, { token })).json,
    delegate: async (token) => (await send(`${url}/v1/grant/delegate`, { token, json: { agent: 'sub' } })).json,
  }
}
