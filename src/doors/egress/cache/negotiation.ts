// Decides when an entry that was fetched with one `Accept` and `Accept-Language` also answers a request with others.
// Many origins negotiate without sending `Vary`, so its absence proves nothing. What does is that the entry is already
// the request's first choice: whatever the origin negotiates on, it has nothing better to offer.
import { decodeStart } from './codings.js'
import { isHtml, mediaType, members, type ResponseHead } from './message.js'

/** How far into a page its `<html lang>` is looked for. The value is a round guess. */
const MAX_LANGUAGE_SCAN_BYTES = 16 * 1024
/** The languages that tools such as Scrapy and headless browsers ask for when nobody has chosen one. */
const DEFAULT_LANGUAGES = ['en', 'en-us']

/** What this file needs of a cache entry. */
export interface NegotiatedResponse extends ResponseHead {
  /** The `variant` of the request that fetched it. */
  variant: string
  /** The language that the response declares, or the empty string if it declares none. Unset if that is not known. */
  language?: string | undefined
}

/** Whether a response that was fetched for another variant is the first choice of a request for `variant`. */
export function isFirstChoice(response: NegotiatedResponse, variant: string): boolean {
  const [accept = '', language = '', others] = variant.split('\n')
  const [sentAccept = '', sentLanguage = '', sentOthers] = response.variant.split('\n')
  if (response.status !== 200 || others !== sentOthers) return false
  const type = mediaType(response.headers)
  // A specific `Accept` can select content that has an ordinary type, such as a version of an API.
  const hasType = firstChoice(accept) === type && (sentAccept === '*/*' || firstChoice(sentAccept) === type)
  const hasLanguage = isInLanguage(response.language, firstChoice(language), sentLanguage === '*')
  return (accept === sentAccept || hasType) && (language === sentLanguage || hasLanguage)
}

export function declaredLanguage({ headers }: ResponseHead, body: Buffer): string | undefined {
  const stated = members(headers, 'content-language').join()
  if (stated !== '' || !isHtml(headers)) return stated
  const start = decodeStart(headers, body.subarray(0, MAX_LANGUAGE_SCAN_BYTES))?.bytes
  if (start === undefined) return undefined
  const tag = /<html\s[^<>]*/i.exec(start.toString('latin1', 0, MAX_LANGUAGE_SCAN_BYTES))?.[0] ?? ''
  return /\slang\s*=\s*["']?([\w-]{1,35})/i.exec(tag)?.[1]?.toLowerCase() ?? ''
}

/** `isOriginsDefault` says that the response was fetched with no preference of language. */
function isInLanguage(declared: string | undefined, wanted: string | undefined, isOriginsDefault: boolean): boolean {
  if (declared === undefined || !wanted) return false
  if (declared === wanted) return true
  if (!isOriginsDefault) return false
  // A response that declares no language is meant for all audiences (RFC 9110 §8.5).
  return declared.startsWith(`${wanted}-`) || (DEFAULT_LANGUAGES.includes(wanted) && ['', 'en'].includes(declared))
}

/** The first member of a weighted list (RFC 9110 §12.4.2) that has the full weight, with its other parameters. */
function firstChoice(list: string): string | undefined {
  const weighed = list.split(',').map((member) => member.replace(/;\s*q=1(\.0*)?\s*$/i, ''))
  return weighed
    .find((member) => !/;\s*q=/i.test(member))
    ?.trim()
    .toLowerCase()
}
