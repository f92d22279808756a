import { randomUUID } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import { digestOf } from '../../../../gate/tokens.js'
import { JsonObject, readJson } from '../../../../grants/json.js'
import type { McpClientInfo } from '../../call.js'
import { PerGrantCache } from '../../per-grant-cache.js'
import { readCapabilities, relayed } from '../../protocol/capabilities.js'
import { LEGACY_VERSIONS } from '../../protocol/protocol.js'
import type { EndpointScope } from '../../scope.js'
import { LegacySession } from './session.js'

const SESSIONS = { total: 20_000, perGrant: 1024 }
const MAX_CARRIED_LENGTH = 512
const ID = /^([\w-]{36}\.([\d-]{10})\.([\w-]{1,2048}))\.([\w-]{43})$/

/**
 * The legacy sessions of this node. An id carries what its handshake agreed, so a node that has never seen it, behind
 * a balancer or after a restart, takes the session up. Its checksum ties it to a grant and an endpoint. That needs no
 * key: whoever holds the grant's token could get such an id by asking.
 */
export class LegacySessions {
  private readonly live = new PerGrantCache<LegacySession>(SESSIONS, (session) => session.end())
  private readonly ended = new LRUCache<string, true>({ max: SESSIONS.total })

  newId(scope: EndpointScope, { version, capabilities }: McpClientInfo): string {
    const carried = JSON.stringify(relayed(capabilities, { sampling: true, roots: true }, 'legacy'))
    const encoded = Buffer.from(carried.length > MAX_CARRIED_LENGTH ? '{}' : carried).toString('base64url')
    const body = `${randomUUID()}.${version}.${encoded}`
    return `${body}.${checksum(scope, body)}`
  }

  open(scope: EndpointScope, id: string, client: McpClientInfo): LegacySession {
    const session = new LegacySession(client, scope.serverName)
    this.live.set(scope.grant, id, session)
    return session
  }

  find(scope: EndpointScope, id: string): LegacySession | undefined {
    const session = this.live.get(scope.grant, id)
    if (session !== undefined) return session.endpoint === scope.serverName ? session : undefined

    const [, body = '', version = '', encoded = '', sum] = ID.exec(id) ?? []
    if (sum !== checksum(scope, body) || this.ended.has(id) || !LEGACY_VERSIONS.includes(version)) return undefined
    const carried = Buffer.from(encoded, 'base64url').toString()
    if (!(readJson(carried) instanceof JsonObject)) return undefined
    return this.open(scope, id, { era: 'legacy', version, capabilities: readCapabilities(carried), info: undefined })
  }

  end(id: string, session: LegacySession): void {
    this.ended.set(id, true)
    this.live.delete(id)
    session.end()
  }
}

function checksum({ grant, serverName: only }: EndpointScope, body: string): string {
  return digestOf(JSON.stringify([grant, only, body]))
}
