import type { Lineage } from '../../gate/callers.js'
import type { Core } from '../../gate/core.js'
import type { Operation } from '../../grants/operation.js'
import type { Path } from '../../grants/path.js'
import type { Fields } from './cache/message.js'
import { type CacheRequest, digest, readRequest } from './cache/request.js'
import type { Host } from './hosts.js'
import { userAgent, withIdentity } from './identity.js'

/** A request to the web, read once: who asks, for what, and under which headers it would go out. */
export class Errand {
  readonly method: string
  /** A plain read, by its method and by the operator's rules. */
  readonly isRead: boolean
  /** Whether its reply may come from, or go to, another caller. */
  readonly shareable: boolean
  readonly userAgent: string
  readonly request: CacheRequest
  readonly owner: readonly [string, string]

  constructor(
    private readonly core: Core,
    readonly grant: Lineage,
    readonly operation: Operation,
    readonly host: Host,
    readonly url: URL,
    readonly path: Path,
    headers: Fields,
  ) {
    this.method = operation.method
    this.isRead = operation.class === 'read' && (this.method === 'GET' || this.method === 'HEAD')
    this.userAgent = userAgent(grant.profile, core.config.value.egress.contact)
    this.request = readRequest(this.method, url, withIdentity(headers, host, this.userAgent))
    // The cache knows a URL as parsed, dot segments resolved. An origin might take what was sent for another.
    this.shareable = this.isRead && this.request.joinable && url.pathname === path.raw
    this.owner = ownerOf(grant)
  }

  /** The URL without whatever secrets it holds. */
  get shownTarget(): string {
    return this.core.redactor.target(this.operation.target)
  }

  /** What a refusal by the host closes: this URL, for this credential; and for a write, only this method. */
  readonly urlId = (): string => {
    const { resource, credential = '' } = this.request
    return digest(`${this.isRead ? 'GET' : this.method} ${resource} ${credential}`).slice(0, 24)
  }
}

/** Whose turn a request takes at a site: its root grant's task; and within that its own task, or else its grant. */
export function ownerOf({ rootTask, task, id }: Lineage): [string, string] {
  return [rootTask, task === rootTask ? id : task]
}
