import type { Lineage } from '../../gate/lineage.js'
import { recordsArgsOfAttempt } from '../../gate/recording.js'
import type { Services } from '../../gate/services.js'
import type { Operation } from '../../grants/operation.js'
import type { Path } from '../../grants/scope/path.js'
import type { Host } from '../../hosts/host-config.js'
import { type Owner, ownerOf } from '../../hosts/pace/reservation.js'
import type { HeaderList } from '../../http/headers.js'
import { targetForStorage } from '../../redaction/redactor.js'
import { CacheRequest, digest, normalise } from './cache/request.js'
import { userAgent, withIdentity } from './identity.js'

/** What a caller asks of the web. */
export interface EgressRequestInit {
  operation: Operation
  host: Host
  path: Path
  /** The end-to-end ones, as the caller sent them. */
  headers: HeaderList
  /** The token that the caller showed, if it came over a socket. */
  token?: string | undefined
}

/** A request to the web, read once: who asks, for what, and under which headers it would go out. */
export class EgressRequest {
  readonly operation: Operation
  readonly method: string
  readonly host: Host
  readonly path: Path
  /** The path with its dot segments resolved. */
  readonly resolved: string
  /** A plain read, by its method and by the operator's rules. */
  readonly isRead: boolean
  /** Whether its reply may come from, or go to, another caller. */
  readonly shareable: boolean
  readonly userAgent: string
  readonly cacheRequest: CacheRequest

  constructor(
    private readonly services: Services,
    readonly grant: Lineage,
    { operation, host, path, headers, token }: EgressRequestInit,
  ) {
    const { contact, ignore_headers } = services.config.value.egress
    this.operation = operation
    this.method = operation.method
    this.host = host
    this.path = path
    this.resolved = path.interpretations.length === 1 ? path.raw : new URL(host.base + path.raw).pathname
    this.isRead = operation.class === 'read' && (this.method === 'GET' || this.method === 'HEAD')
    this.userAgent = userAgent(grant.profile, contact)
    const resource = normalise(host.base, this.resolved, path.query)
    const fields = withIdentity(headers, host, this.userAgent, token)
    this.cacheRequest = new CacheRequest(this.method, resource, fields, ignore_headers)
    // The cache knows the path as resolved. An origin might take what was sent for another.
    this.shareable = this.isRead && this.cacheRequest.joinable && this.resolved === path.raw
  }

  get owner(): Owner {
    return ownerOf(this.grant)
  }

  /** The URL as the ledger would keep it. */
  get shownTarget(): string {
    return targetForStorage(
      this.services.redactor.text(this.operation.target),
      recordsArgsOfAttempt(this.grant, this.operation),
    )
  }

  /** What a refusal by the host closes: this URL, for this credential; and for a write, only this method. */
  get urlId(): string {
    const { resource, credential = '' } = this.cacheRequest
    return digest(`${this.isRead ? 'GET' : this.method} ${resource} ${credential}`).slice(0, 24)
  }
}
