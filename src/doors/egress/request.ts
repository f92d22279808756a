import type { Lineage } from '../../gate/lineage.js'
import { recordsArgsOfAttempt } from '../../gate/recording.js'
import type { Services } from '../../gate/services.js'
import type { Operation } from '../../grants/operation.js'
import type { Path } from '../../grants/scope/path.js'
import type { CachePolicy, Host } from '../../hosts/host-config.js'
import { type Owner, ownerOf } from '../../hosts/pace/reservation.js'
import { type HeaderList, headerIn } from '../../http/headers.js'
import type { Undelivered } from '../../http/reply-memory.js'
import { targetForStorage } from '../../redaction/redactor.js'
import type { DownstreamRequest } from '../../relay/downstream-request.js'
import { CacheRequest, digest, normalise } from './cache/request.js'
import type { ProcessClient } from './process-client.js'
import { headersForHost, userAgent } from './request-headers.js'

const UNCACHED: CachePolicy = { retainMs: false, adaptive: false }

/** Whoever an egress request answers: a client on a socket, or one in this process. */
export type EgressClient = DownstreamRequest | ProcessClient

/** A request as the door has parsed it. */
export interface EgressRequestInit {
  operation: Operation
  host: Host
  path: Path
  /** The end-to-end headers, as the client sent them. */
  headers: HeaderList
  /** The grant's token, if the request came over a socket. */
  token?: string | undefined
}

/** One request to the web: whose it is, what it asks for, and the headers that it would go out with. */
export class EgressRequest {
  readonly operation: Operation
  readonly method: string
  readonly host: Host
  readonly path: Path
  /** The path with its dot segments resolved. */
  readonly resolvedPath: string
  /** Whether this is a GET or a HEAD that the operator's rules class as a read. */
  readonly isRead: boolean
  /** Whether the request may lead or follow identical ones: it is `joinable`, classed as a read, and has no dot segments. */
  readonly mayCollapse: boolean
  readonly userAgent: string
  /** The request as the cache sees it. Its `headers` are those for the host, whether or not it can be cached. */
  readonly cacheRequest: CacheRequest
  /** The large body that is in memory for this request, if there is one. */
  heldBody: { readonly undelivered: Undelivered; remove(request: EgressRequest): void } | undefined
  /** The size of the large stale body that is kept for this request's revalidation. */
  staleBytes = 0

  constructor(
    readonly services: Services,
    readonly grant: Lineage,
    readonly client: EgressClient,
    { operation, host, path, headers, token }: EgressRequestInit,
  ) {
    const { contact, ignore_headers } = services.config.value.egress
    this.operation = operation
    this.method = operation.method
    this.host = host
    this.path = path
    this.resolvedPath = path.interpretations.length === 1 ? path.raw : new URL(host.base + path.raw).pathname
    this.isRead = operation.class === 'read' && (this.method === 'GET' || this.method === 'HEAD')
    this.userAgent = userAgent(grant.profile, contact)
    const resource = normalise(host.base, this.resolvedPath, path.query)
    const upstreamHeaders = headersForHost(headers, host, this.userAgent, token)
    // The cache knows a path only as resolved, but a host might take one with dot segments for another resource.
    const isCacheable = this.isRead && this.resolvedPath === path.raw
    const policy = isCacheable ? host.caching : UNCACHED
    this.cacheRequest = new CacheRequest(this.method, resource, upstreamHeaders, ignore_headers, policy)
    this.mayCollapse = isCacheable && this.cacheRequest.joinable
  }

  noteDelivered(bytes: number): void {
    this.heldBody?.undelivered.moved(bytes)
  }

  releaseBody(): void {
    this.heldBody?.remove(this)
  }

  /** The path and query as the client sent them. */
  get pathAndQuery(): string {
    return this.path.raw + this.path.query
  }

  /** Under whom the request waits in the host's fair queue. */
  get owner(): Owner {
    return ownerOf(this.grant)
  }

  /** The URL as the ledger would keep it. */
  get ledgerTarget(): string {
    const { grant, operation } = this
    return targetForStorage(this.services.redactor.text(operation.target), recordsArgsOfAttempt(grant, operation))
  }

  /**
   * Whether this is an anonymous read that a host may refuse although it serves the page to others. Firewalls often
   * refuse a HEAD, dot segments, a header such as `Origin` or `Range`, or the `Referer` of another site.
   */
  get isUnusualRead(): boolean {
    const { credential, hasUnknownHeaders, headers } = this.cacheRequest
    if (!this.isRead || credential !== undefined) return false
    const referer = headerIn(headers, 'referer')
    const isFromElsewhere = referer !== undefined && URL.parse(referer)?.origin !== this.host.base
    return this.method === 'HEAD' || !this.mayCollapse || hasUnknownHeaders || isFromElsewhere
  }

  /**
   * The id under which the host's backoff state remembers a refusal of this request, so that it is not sent again. The
   * refusal of an unusual read closes the URL only to other unusual reads.
   */
  get refusalId(): string {
    return this.isUnusualRead ? `~${this.urlId}` : this.urlId
  }

  /** Identifies the URL together with the credential and the method, where all reads count as GET. */
  get urlId(): string {
    const { resource, credential = '' } = this.cacheRequest
    return digest(`${this.isRead ? 'GET' : this.method} ${resource} ${credential}`).slice(0, 24)
  }
}
