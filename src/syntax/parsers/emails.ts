// Finds the recipients in a list of mail addresses (RFC 5322, section 3.4).
import { createRequire } from 'node:module'
import type EmailAddresses from 'email-addresses'

/** The library backtracks in comments, and takes exponential time over nested ones. Real addresses have none. */
const NESTED_COMMENT = /\([^)]*\(/
/** A line break could begin another header. A tab is only a space. */
const CONTROL_CHARACTER = /(?!\t)[\p{Cc}\u2028\u2029]/u
/** The obsolete `<@relay.example:user@example.com>` sends mail through another domain. */
const ROUTE = /<[^<>]*:/
const QUOTED_OR_COMMENT = /"(?:[^"\\]|\\.)*"|\((?:[^)\\]|\\.)*\)/g
/** Mail servers may route by what a local part holds: another `@`, a `%`, a `!`, or an encoded word. */
const ROUTED_LOCAL_PART = /[@%!,;<>]|=\?/

export interface Recipient {
  address: string
  domain: string
}

/** Throws if the text is not a list of addresses, or if mail software could take it for other recipients. */
export function recipientsIn(text: string): Recipient[] {
  if (CONTROL_CHARACTER.test(text) || NESTED_COMMENT.test(text)) throw new Error('not addresses')
  const { parseAddressList }: typeof EmailAddresses = createRequire(import.meta.url)('email-addresses')
  const entries = parseAddressList({ input: text, rfc6532: true })
  if (entries === null || ROUTE.test(text.replace(QUOTED_OR_COMMENT, ''))) throw new Error('not addresses')
  return entries.flatMap((entry) => (entry.type === 'group' ? entry.addresses : [entry])).map(recipientOf)
}

function recipientOf({ local, domain: spaced, parts }: EmailAddresses.ParsedMailbox): Recipient {
  const domain = spaced.trim()
  // The obsolete syntax allows a comment inside a domain, where other software takes the domain to end.
  if (!parts.domain.tokens.trim().startsWith(domain) || ROUTED_LOCAL_PART.test(local)) {
    throw new Error('an address that can be read in two ways')
  }
  return { address: `${local.trim()}@${domain}`.toLowerCase(), domain: domain.toLowerCase() }
}
