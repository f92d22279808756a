/** RFC 9309 §2.5 asks a crawler to read at least 500 KiB. */
export const MAX_ROBOTS_BYTES = 512_000

/** Characters that one `allows` may search through. Past it the answer is no, so a hostile file cannot stall us. */
const MAX_SEARCHED = 16_000_000

/** Up to this many rules with one prefix, trying each is quicker than looking any up. */
const CROWD = 32
const FRAGMENT_LENGTH = 4

export interface RobotsRules {
  allows(pathAndQuery: string): boolean
  crawlDelayMs: number | undefined
}

interface RobotsRule {
  allow: boolean
  /** §2.2.2: the match with the most octets wins. */
  octets: number
  /** The text before the first `*`, and the texts after each. */
  prefix: string
  pieces: string[]
  anchored: boolean
}

/** What the file says to one audience: our product tokens, or `*`. */
interface RobotsGroup {
  named: boolean
  lines: { allow: boolean; pattern: string }[]
  crawlDelayMs: number | undefined
}

/** Reads a robots.txt for a crawler known by any of `productTokens`. All text below is latin1: one character an octet. */
export function parseRobots(bytes: Uint8Array, productTokens: string[]): RobotsRules {
  const audience = readAudience(bytes, new Set(productTokens.map((token) => token.toLowerCase())))
  const rules = audience.lines.map((line) => compile(line.allow, line.pattern))
  const decide = index(rules)
  return {
    crawlDelayMs: audience.crawlDelayMs,
    allows: (pathAndQuery) => rules.length === 0 || pathAndQuery === '/robots.txt' || decide(pathAndQuery || '/'),
  }
}

function readAudience(bytes: Uint8Array, tokens: Set<string>): RobotsGroup {
  const ours: RobotsGroup = { named: false, lines: [], crawlDelayMs: undefined }
  const anyone: RobotsGroup = { named: false, lines: [], crawlDelayMs: undefined }
  // §2.2.4: other records must not end a group, yet a Crawl-delay belongs only to the agents right above it.
  const group = new Set<RobotsGroup>()
  const above = new Set<RobotsGroup>()
  let groupHasRules = false
  let previous = ''
  for (const [field, value] of records(bytes)) {
    if (field === 'user-agent') {
      if (groupHasRules) group.clear()
      if (previous !== 'user-agent') above.clear()
      groupHasRules = false
      const token = /^(?:\*(?!\S)|[\w-]*)/.exec(value)?.[0].toLowerCase() ?? ''
      if (token === '*' || tokens.has(token)) {
        const audience = token === '*' ? anyone : ours
        audience.named = true
        group.add(audience)
        above.add(audience)
      }
    } else if (field === 'crawl-delay') {
      const ms = Math.ceil(Number.parseFloat(value) * 1000)
      if (ms >= 0 && Number.isFinite(ms)) {
        for (const audience of above) audience.crawlDelayMs = Math.max(audience.crawlDelayMs ?? 0, ms)
      }
    } else {
      groupHasRules = true
      if (value !== '') for (const audience of group) audience.lines.push({ allow: field === 'allow', pattern: value })
    }
    previous = field
  }
  return ours.named ? ours : anyone
}

function* records(bytes: Uint8Array): Generator<[field: string, value: string]> {
  const text = Buffer.from(bytes.subarray(0, MAX_ROBOTS_BYTES)).toString('latin1')
  // Editors leave whole and partial byte order marks.
  const lines = text.replace(/^\xEF(?:\xBB\xBF?)?/, '').split(/[\r\n]+/)
  // A rule that the limit cut short would cover more than its author wrote.
  if (bytes.length > MAX_ROBOTS_BYTES) lines.pop()
  for (const line of lines) {
    // Not `\s` or `trim`: they take 0xA0, which ends some UTF-8 characters, for a space.
    const record = /^[ \t]*(user-agent|allow|disallow|crawl-delay)[ \t:]+([^#]*[^# \t])?/i.exec(line)
    if (record?.[1]) yield [record[1].toLowerCase(), record[2] ?? '']
  }
}

/** §2.2.2: both sides are compared with their escapes undone, but for those that would change a URL's structure. */
function canonical(text: string): string {
  const query = text.indexOf('?')
  return text.replace(/%([0-9a-f]{2})/gi, (escaped: string, hex: string, at: number) => {
    const octet = String.fromCharCode(Number.parseInt(hex, 16))
    const structural = query !== -1 && at > query ? '%&=' : '%/?'
    return structural.includes(octet) ? escaped.toUpperCase() : octet
  })
}

/** No octet has this code, so it can stand for the wildcard while `%2A` becomes a literal asterisk. */
const WILDCARD = '\u0100'

function compile(allow: boolean, pattern: string): RobotsRule {
  const anchored = pattern.endsWith('$')
  const text = canonical((anchored ? pattern.slice(0, -1) : pattern).replaceAll('*', WILDCARD))
  const [prefix = '', ...pieces] = text.split(WILDCARD)
  return { allow, octets: text.length + Number(anchored), prefix, pieces, anchored }
}

/**
 * Files rules under their literal prefix, so that a path meets only those that can match it. Where many share one,
 * as all that start with a wildcard do, the rest go under a fragment that a path must contain to match them.
 */
function index(rules: RobotsRule[]): (pathAndQuery: string) => boolean {
  const byPrefix = new Map<string, RobotsRule[]>()
  const byFragment = new Map<string, RobotsRule[]>()
  for (const rule of rules) {
    const crowded = (byPrefix.get(rule.prefix)?.length ?? 0) >= CROWD
    const fragment = crowded ? rarestFragment(rule, byFragment) : undefined
    const [files, key] = fragment === undefined ? [byPrefix, rule.prefix] : [byFragment, fragment]
    const filed = files.get(key)
    if (filed) filed.push(rule)
    else files.set(key, [rule])
  }
  const prefixLengths = [...new Set(rules.map((rule) => rule.prefix.length))].sort((a, b) => b - a)

  return (pathAndQuery) => {
    const path = canonical(Buffer.from(pathAndQuery).toString('latin1'))
    const near = prefixLengths
      .filter((length) => length <= path.length)
      .map((length) => byPrefix.get(path.slice(0, length)))
    if (byFragment.size > 0) for (const fragment of new Set(fragmentsOf(path))) near.push(byFragment.get(fragment))
    let best = { octets: -1, allow: true }
    let searched = 0
    for (const filed of near) {
      for (const rule of filed ?? []) {
        if (rule.octets < best.octets || (rule.octets === best.octets && best.allow)) continue
        if (!path.startsWith(rule.prefix)) continue
        if (rule.pieces.length > 0) searched += path.length - rule.prefix.length
        if (searched > MAX_SEARCHED) return false
        if (matchesAfterPrefix(rule, path)) best = rule
      }
    }
    return best.allow
  }
}

function rarestFragment({ pieces }: RobotsRule, filed: Map<string, RobotsRule[]>): string | undefined {
  let rarest: { fragment: string; count: number } | undefined
  for (const piece of pieces) {
    for (const fragment of fragmentsOf(piece)) {
      const count = filed.get(fragment)?.length ?? 0
      if (count === 0) return fragment
      if (count < (rarest?.count ?? Infinity)) rarest = { fragment, count }
    }
  }
  return rarest?.fragment
}

function* fragmentsOf(text: string): Generator<string> {
  for (let end = FRAGMENT_LENGTH; end <= text.length; end++) yield text.slice(end - FRAGMENT_LENGTH, end)
}

/** The earliest place for each piece leaves most room for the rest, so one pass decides and nothing backtracks. */
function matchesAfterPrefix(rule: RobotsRule, path: string): boolean {
  let at = rule.prefix.length
  for (const piece of rule.pieces) {
    const found = path.indexOf(piece, at)
    if (found === -1) return false
    at = found + piece.length
  }
  if (!rule.anchored) return true
  const last = rule.pieces.at(-1)
  return last === undefined ? at === path.length : path.endsWith(last)
}
