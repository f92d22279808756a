// Ledgers to work on, and a way into either database behind the gateway's back.
import { Agent } from 'node:http'
import Database from 'better-sqlite3'
import { pino } from 'pino'
import { openStorage } from '#metegate/store/open'
import { databasePath } from '#metegate/store/sqlite/database'
import { scratchDir } from '../support/gateway.js'
import { query } from '../support/postgres.js'
import { storeSettings } from '../support/stores.js'

export function configFor(origin) {
  return {
    apis: { shop: { url: origin.url } },
    profiles: {
      job: {
        limits: { calls: 100_000, in_flight: 100 },
        pool: { per: '3650d', calls: 1e6 },
        allow: { all: { apis: ['shop'] } },
      },
    },
  }
}

export const holdOrAnswer = (req, res) => (req.url === '/hold' ? res.write('open') : res.end('ok'))

/** Makes `count` requests, twenty at a time, and waits for their settles to be committed. */
export async function work(gateway, grant, count) {
  const agent = new Agent({ keepAlive: true })
  for (let sent = 0; sent < count; sent += 20) {
    const call = () => gateway.send('/api/shop/items', { token: grant.token, agent })
    for (const { status, text } of await Promise.all(Array.from({ length: Math.min(20, count - sent) }, call))) {
      if (status !== 200) throw new Error(text)
    }
  }
  agent.destroy()
  await gateway.succeed('/v1/ledger?cursor=end')
}

export function locationOf({ state, settings }) {
  return { state, ...settings }
}

/**
 * Runs statements on the database of a location, in one transaction. A single SELECT gives its rows.
 * @returns {Promise<Untyped>}
 */
export async function sql({ state, store = undefined }, text) {
  if (store !== undefined) return query(store, text)
  const database = new Database(databasePath(state))
  try {
    return text.startsWith('SELECT')
      ? database.prepare(text).all()
      : void database.exec(`BEGIN IMMEDIATE; ${text}; COMMIT`)
  } finally {
    database.close()
  }
}

export async function newLocation(store) {
  return { state: scratchDir(), lease: 30_000, ...(await storeSettings(store)) }
}

/** A store in this process, with no gateway round it. */
export function openNode(location, clock) {
  return openStorage(location, pino({ level: 'silent' }), clock)
}
