// Finds the recipients in a list of mail addresses (RFC 5322, section 3.4).
import { createRequire } from 'node:module'
import type EmailAddresses from 'email-addresses'

/**
 * The library takes exponential time over nested comments, and mail software disagrees about where a comment with a
 * backslash ends. Real addresses have neither.
 */
const UNUSUAL_COMMENT = /\([^)]*[(\\]/
/** The library's time grows with the square of an entry's length. This fits the longest address and a name. */
const MAX_ENTRY_LENGTH = 400
/** A line break could begin another header. A tab is only a space. */
const CONTROL_CHARACTER = /(?!\t)[\p{Cc}\u2028\u2029]/u
/** The obsolete `<@relay.example:user@example.com>` sends mail through another domain. */
const ROUTE = /<[^<>]*:/
const QUOTED_OR_COMMENT = /"(?:[^"\\]|\\.)*"|\((?:[^)\\]|\\.)*\)/g
/** Mail servers may route by what a local part holds, such as another `@`, a `%` or a `!`. */
const ROUTED_LOCAL_PART = /[@%!,;<>]/
/** An encoded word (RFC 2047) can hold an address, which software finds if it decodes before it parses. */
const ENCODED_WORD = /=\?/

export interface Recipient {
  address: string
  domain: string
}

/** Throws if the text is not a list of addresses, or if mail software could take it for other recipients. */
export function recipientsIn(text: string): Recipient[] {
  if ([CONTROL_CHARACTER, UNUSUAL_COMMENT, ENCODED_WORD].some((pattern) => pattern.test(text))) {
    throw new Error('not addresses')
  }
  const masked = text.replace(QUOTED_OR_COMMENT, (part) => ' '.repeat(part.length))
  const isUnclosed = /["(]/.test(masked)
  const isTooLong = masked.split(',').some(({ length }) => length > MAX_ENTRY_LENGTH)
  if (isUnclosed || isTooLong || ROUTE.test(masked)) throw new Error('not addresses')
  const { parseAddressList }: typeof EmailAddresses = createRequire(import.meta.url)('email-addresses')
  const entries = parseAddressList({ input: text, rfc6532: true })
  if (entries === null) throw new Error('not addresses')
  const mailboxes = entries.flatMap((entry) => (entry.type === 'group' ? entry.addresses : [entry]))
  if (hasOtherAddress(text, mailboxes)) throw new Error('an address in a name or a comment')
  return mailboxes.map(recipientOf)
}

/**
 * Much software splits a list at every comma, and so takes an address in a name or a comment for a recipient. A name
 * that only repeats its own address is harmless, and mail clients often write one.
 */
function hasOtherAddress(text: string, mailboxes: EmailAddresses.ParsedMailbox[]): boolean {
  const repeated = mailboxes.filter(({ name, address }) => name?.toLowerCase() === address.toLowerCase())
  return text.split('@').length - 1 > mailboxes.length + repeated.length
}

function recipientOf({ local, domain: spaced, parts }: EmailAddresses.ParsedMailbox): Recipient {
  const domain = spaced.trim()
  // The obsolete syntax allows a comment inside a domain, where other software takes the domain to end.
  if (!parts.domain.tokens.trim().startsWith(domain) || ROUTED_LOCAL_PART.test(local)) {
    throw new Error('an address that can be read in two ways')
  }
  return { address: `${local.trim()}@${domain}`.toLowerCase(), domain: domain.toLowerCase() }
}
