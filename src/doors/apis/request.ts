// What an API is sent of an agent's request: never a token of ours, and nothing that gets round a check.
import type { IncomingMessage } from 'node:http'
import { bearerToken, endToEnd, type HeaderList } from '../../http/headers.js'
import type { Api } from './catalogue.js'
import { basicPair } from './secrets.js'

const GRANT_TOKEN = /mgt_[\w-]{43}/
const ANY_TOKEN = /mg[a-z]_[\w-]{43}/
/** Beside ours, an agent's own key could make the API act for another account. */
const KEY_HEADER = /^(authorization|(x-)?(goog-)?api-?key)$/
/** Some servers route by these, and not by the path that was checked. */
const REROUTING_HEADER = /^x-(original|rewrite)-ur[li]$/
/** These would bring a reply in a form in which a secret cannot be found. */
const RECODING_HEADER = /^(accept-encoding|accept-charset|a-im|available-dictionary|sec-websocket-extensions|if-range)$/
const RANGE_HEADER = /^(?!content-).*range$/

/** A client puts its key wherever its API wants it, so the token is taken from any header. */
export function tokenOf({ headers, rawHeaders }: IncomingMessage): string | undefined {
  const bearer = bearerToken(headers.authorization)
  if (bearer?.startsWith('mgt_')) return bearer
  return rawHeaders.map((text) => GRANT_TOKEN.exec(readable(text))?.[0]).find((token) => token !== undefined) ?? bearer
}

/** For clients that repeat their key in the query. */
export function withoutTokens(target: string): string {
  const mark = target.indexOf('?')
  if (mark === -1 || !ANY_TOKEN.test(target)) return target
  const kept = target
    .slice(mark + 1)
    .split('&')
    .filter((pair) => !ANY_TOKEN.test(pair))
  return target.slice(0, kept.length > 0 ? mark + 1 : mark) + kept.join('&')
}

export function headersFor(api: Api, req: IncomingMessage): HeaderList {
  const given = endToEnd(req.rawHeaders)
  const own = api.config.headers
  const headers: HeaderList = []
  for (let index = 0; index < given.length; index += 2) {
    const name = given[index] ?? ''
    const value = given[index + 1] ?? ''
    // Some servers take an underscore in a header's name for a hyphen.
    const meant = name.replaceAll('_', '-')
    const isReplaced = Object.hasOwn(own, name) || Object.hasOwn(own, meant)
    if (!isReplaced && !isWithheld(api, meant, value)) headers.push(name, value)
  }
  for (const name in own) headers.push(name, own[name] ?? '')
  if (api.secrets !== undefined && !('accept-encoding' in own)) headers.push('accept-encoding', 'identity')
  return headers
}

function isWithheld({ hasCredentials, secrets }: Api, name: string, value: string): boolean {
  if (hasCredentials && KEY_HEADER.test(name)) return true
  if (ANY_TOKEN.test(readable(value)) || REROUTING_HEADER.test(name)) return true
  // A range of bytes could fetch a secret in halves. Ranges of items, by which some APIs page, can pass.
  return secrets !== undefined && (RECODING_HEADER.test(name) || (RANGE_HEADER.test(name) && /bytes/i.test(value)))
}

function readable(value: string): string {
  return /^basic /i.test(value) ? basicPair(value) : value
}
