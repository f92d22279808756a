/** RFC 9309 §2.5 asks a crawler to read at least 500 KiB. */
export const MAX_ROBOTS_BYTES = 512_000

/** The most that one call of `allows` searches. Past it the path is disallowed, so a hostile file cannot stall us. */
const MAX_SEARCHED_CHARACTERS = 16_000_000

/** Up to this many rules with one prefix, trying each is quicker than a lookup by fragment. */
const MAX_RULES_PER_PREFIX = 32
/** The length of the substrings by which further rules are indexed. */
const FRAGMENT_LENGTH = 4

/** What one robots.txt says to one crawler. Section numbers in this file are those of RFC 9309. */
export interface RobotsRules {
  allows(pathAndQuery: string): boolean
  crawlDelayMs: number | undefined
}

interface RobotsRule {
  allow: boolean
  /** The pattern's length. The matching rule with the most octets wins (§2.2.2). */
  octets: number
  /** The pattern's text before the first `*`. */
  prefix: string
  /** The pattern's text after each `*`. */
  pieces: string[]
  /** Whether the pattern ends with `$`. */
  anchored: boolean
}

/** All of the file's groups for our product tokens, merged; or all of those for `*`. */
interface RobotsGroup {
  /** Whether any `User-agent` line has named this group. */
  named: boolean
  rules: RobotsRule[]
  crawlDelayMs: number | undefined
}

/**
 * Parses a robots.txt for a crawler known by any of `productTokens`. Text is held as latin1, one character an octet.
 */
export function parseRobots(bytes: Uint8Array, productTokens: string[]): RobotsRules {
  const { rules, crawlDelayMs } = readGroup(bytes, new Set(productTokens.map((token) => token.toLowerCase())))
  const matcher = buildMatcher(rules)
  return {
    crawlDelayMs,
    allows: (pathAndQuery) => rules.length === 0 || pathAndQuery === '/robots.txt' || matcher(pathAndQuery || '/'),
  }
}

function readGroup(bytes: Uint8Array, tokens: Set<string>): RobotsGroup {
  const ours: RobotsGroup = { named: false, rules: [], crawlDelayMs: undefined }
  const anyone: RobotsGroup = { named: false, rules: [], crawlDelayMs: undefined }
  // Other records must not end a group (§2.2.4), yet a Crawl-delay belongs only to the agents right above it.
  const currentGroups = new Set<RobotsGroup>()
  const agentsAbove = new Set<RobotsGroup>()
  let groupHasRules = false
  let previous = ''
  for (const [field, value] of records(bytes)) {
    if (field === 'user-agent') {
      if (groupHasRules) currentGroups.clear()
      if (previous !== 'user-agent') agentsAbove.clear()
      groupHasRules = false
      const token = /^(?:\*(?!\S)|[\w-]*)/.exec(value)?.[0].toLowerCase() ?? ''
      if (token === '*' || tokens.has(token)) {
        const group = token === '*' ? anyone : ours
        group.named = true
        currentGroups.add(group)
        agentsAbove.add(group)
      }
    } else if (field === 'crawl-delay') {
      const ms = Math.ceil(Number.parseFloat(value) * 1000)
      if (ms >= 0 && Number.isFinite(ms)) {
        for (const group of agentsAbove) group.crawlDelayMs = Math.max(group.crawlDelayMs ?? 0, ms)
      }
    } else {
      groupHasRules = true
      if (value !== '') for (const group of currentGroups) group.rules.push(compile(field === 'allow', value))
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
    // `\s` and `trim` are avoided, because they take the byte 0xA0, which ends some UTF-8 characters, for a space.
    const record = /^[ \t]*(user-agent|allow|disallow|crawl-delay)[ \t:]+([^#]*[^# \t])?/i.exec(line)
    if (record?.[1]) yield [record[1].toLowerCase(), record[2] ?? '']
  }
}

/** Undoes the escapes in a path or a pattern, except those that would change a URL's structure (§2.2.2). */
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
 * Returns a function that says whether the rules allow a path. Rules are indexed by their literal prefix, so that a
 * path meets only those that can match it. Where many share a prefix, as all that start with a wildcard do, the rest
 * are indexed by a fragment that a path must contain to match them.
 */
function buildMatcher(rules: RobotsRule[]): (pathAndQuery: string) => boolean {
  const byPrefix = new Map<string, RobotsRule[]>()
  const byFragment = new Map<string, RobotsRule[]>()
  for (const rule of rules) {
    const isPrefixFull = (byPrefix.get(rule.prefix)?.length ?? 0) >= MAX_RULES_PER_PREFIX
    const fragment = isPrefixFull ? rarestFragment(rule, byFragment) : undefined
    const [index, key] = fragment === undefined ? [byPrefix, rule.prefix] : [byFragment, fragment]
    const bucket = index.get(key)
    if (bucket) bucket.push(rule)
    else index.set(key, [rule])
  }
  const prefixLengths = [...new Set(rules.map((rule) => rule.prefix.length))].sort((a, b) => b - a)

  return (pathAndQuery) => {
    const path = canonical(Buffer.from(pathAndQuery).toString('latin1'))
    const candidates = prefixLengths
      .filter((length) => length <= path.length)
      .map((length) => byPrefix.get(path.slice(0, length)))
    if (byFragment.size > 0)
      for (const fragment of new Set(fragmentsOf(path))) candidates.push(byFragment.get(fragment))
    let best = { octets: -1, allow: true }
    let searched = 0
    for (const bucket of candidates) {
      for (const rule of bucket ?? []) {
        if (rule.octets < best.octets || (rule.octets === best.octets && best.allow)) continue
        if (!path.startsWith(rule.prefix)) continue
        if (rule.pieces.length > 0) searched += path.length - rule.prefix.length
        if (searched > MAX_SEARCHED_CHARACTERS) return false
        if (matchesAfterPrefix(rule, path)) best = rule
      }
    }
    return best.allow
  }
}

function rarestFragment({ pieces }: RobotsRule, byFragment: Map<string, RobotsRule[]>): string | undefined {
  let rarest: { fragment: string; count: number } | undefined
  for (const piece of pieces) {
    for (const fragment of fragmentsOf(piece)) {
      const count = byFragment.get(fragment)?.length ?? 0
      if (count === 0) return fragment
      if (count < (rarest?.count ?? Infinity)) rarest = { fragment, count }
    }
  }
  return rarest?.fragment
}

function* fragmentsOf(text: string): Generator<string> {
  for (let end = FRAGMENT_LENGTH; end <= text.length; end++) yield text.slice(end - FRAGMENT_LENGTH, end)
}

/** Matches each piece at its earliest position. That leaves most room for the rest, so nothing has to backtrack. */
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
