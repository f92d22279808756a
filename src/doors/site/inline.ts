// Metegate as the reverse proxy.
import type { Duplex } from 'node:stream'
import type { Dispatcher } from 'undici'
import type { Refusal } from '../../grants/refusal.js'
import { endToEnd, type HeaderList, headerIn, without } from '../../http/headers.js'
import type { Rendered } from '../../http/problem.js'
import { Relay } from '../../http/relay.js'
import type { Sink } from '../../http/transfer.js'
import { answerPreflight } from './cors.js'
import { isOurs } from './credentials.js'
import { Naming } from './naming.js'
import type { Party, SitePassage, Visit, Way } from './visit.js'

/** What only we may tell the origin. Some frameworks read an underscore or a dot in a name as a hyphen. */
const OURS_TO_SAY = /^(metegate[-_.]|x[-_.](forwarded[-_.]|real[-_.]ip$|(original|rewrite)[-_.]url$)|forwarded$)/
const SHARED_DIRECTIVE = /(^|,)\s*(public|private|s-maxage)\s*(=\s*("[^"]*"|[^,]*))?\s*(?=,|$)/gi

export class Inline implements Way {
  private readonly naming = new Naming()

  constructor(private readonly dispatcher: Dispatcher) {}

  passage({ site, inbound, client }: Visit, party?: Party): SitePassage {
    const { rawHeaders, url: path = '/', headers: sent } = inbound.req
    const ourAuthorization = isOurs(sent.authorization)
    const ourProof = party?.caller.token?.bound_to !== undefined
    const headers = endToEnd(rawHeaders, (name) => {
      if (name === 'authorization') return ourAuthorization
      return name === 'dpop' ? ourProof : OURS_TO_SAY.test(name)
    })
    headers.push('host', site.originHost, 'x-forwarded-for', client.text)
    headers.push('x-forwarded-host', site.host, 'x-forwarded-proto', site.scheme)
    if (party !== undefined) headers.push(...this.naming.of(party.caller.grant))
    const through = party?.contracted ? privately : undefined
    return new Relay(inbound, { dispatcher: this.dispatcher, origin: site.config.origin ?? '', path, headers, through })
  }

  refuse({ inbound }: Visit, { status, headers, body }: Rendered): void {
    inbound.res.writeHead(status, headers).end(body)
  }

  preflight({ inbound }: Visit): void {
    answerPreflight(inbound.req, inbound.res)
  }
}

function privately(reply: Sink): Sink {
  return new PrivateReply(reply)
}

/** `Cache-Control`, and what makes a shared cache keep a reply whatever that says. */
function steersCaches(name: string): boolean {
  return name.endsWith('cache-control') || name === 'surrogate-control' || name === 'x-accel-expires'
}

function madePrivate(directives: string): string {
  const rest = directives.replace(SHARED_DIRECTIVE, '').replace(/^[\s,]+/, '')
  return rest === '' ? 'private' : `private, ${rest}`
}

/** A cache in front of us must not give a contract's reply to anyone else, nor to its holder without a draw. */
class PrivateReply implements Sink {
  constructor(private readonly reply: Sink) {}

  head(status: number, given: HeaderList): void {
    const headers = without(given, steersCaches)
    headers.push('cache-control', madePrivate(headerIn(given, 'cache-control') ?? ''))
    this.reply.head(status, headers)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    return this.reply.data(chunk, resume)
  }

  end(): void {
    this.reply.end()
  }

  fail(why: Refusal, cause?: Error): void {
    this.reply.fail(why, cause)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.reply.upgrade?.(headers, socket)
  }
}
