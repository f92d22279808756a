// The functions with which a rule understands what a request says. Each throws on text that it cannot parse, so the
// rule does not match. Each parser's library is loaded at its first use.
import { type CelInput, CelScalar, celFunc, listType, mapType } from '@bufbuild/cel'
import { recipientsIn } from '../../syntax/parsers/emails.js'
import { graphqlFacts } from '../../syntax/parsers/graphql.js'
import { SqlParser } from '../../syntax/parsers/sql.js'
import { urlFacts } from '../../syntax/parsers/url.js'
import { Refusal } from '../refusal.js'
import { readPath } from './path.js'

const { DYN, STRING } = CelScalar
const FACTS = mapType(STRING, DYN)

/**
 * The most characters that each function reads in one evaluation of a rule. Parsing holds up other requests. The
 * values are round guesses.
 */
export const MAX_INPUT_LENGTH = { emails: 8192, graphql: 65_536, sql: 16_384, url: 16_384 }
/** These take long enough that a rule could stall the gateway by calling them many times. */
export const SLOW_FUNCTIONS = ['emails', 'graphql', 'sql']

/** Limits a parser's input, however many texts a rule gives it, and parses each text once. */
class BoundedParser<T> {
  /** What the current evaluation has read, with undefined for a text that does not parse. */
  private readonly results = new Map<string, T | undefined>()
  private totalLength = 0
  /** This outlasts an evaluation, since a request's rules ask about one text many times. */
  private last: { text: string; result: T } | undefined

  constructor(
    private readonly name: keyof typeof MAX_INPUT_LENGTH,
    private readonly parse: (text: string) => T,
  ) {}

  read(text: string): T {
    if (!this.results.has(text)) {
      const limit = MAX_INPUT_LENGTH[this.name]
      this.totalLength += text.length
      if (this.totalLength > limit) throw new Error(`${this.name}() reads at most ${limit} characters`)
      this.results.set(text, undefined)
      if (this.last?.text !== text) this.last = { text, result: this.parse(text) }
      this.results.set(text, this.last.result)
    }
    const result = this.results.get(text)
    if (result === undefined) throw new Error(`${this.name}() cannot parse the text`)
    return result
  }

  reset(): void {
    if (this.results.size > 0) this.results.clear()
    this.totalLength = 0
  }
}

const sqlParser = new SqlParser()
const emails = new BoundedParser('emails', (text) => recipientsIn(text).map(asMap))
const graphql = new BoundedParser('graphql', (text) => asMap(graphqlFacts(text)))
const sql = new BoundedParser('sql', (text) => asMap(sqlParser.facts(text)))
const url = new BoundedParser('url', readUrl)
const PARSERS = [emails, graphql, sql, url]

export const REQUEST_FUNCTIONS = [
  celFunc('emails', [STRING], listType(DYN), (text) => emails.read(text)),
  celFunc('emails', [listType(DYN)], listType(DYN), (list) => {
    const texts = [...list]
    if (!texts.every((text) => typeof text === 'string')) throw new Error('a list of addresses holds only strings')
    if (texts.join().length > MAX_INPUT_LENGTH.emails) throw new Error('the list of addresses is too long')
    // Each is parsed alone, since a quote that one opens must not hide the next.
    return texts.flatMap((text) => emails.read(text))
  }),
  celFunc('graphql', [STRING], FACTS, (text) => graphql.read(text)),
  celFunc('sql', [STRING], FACTS, (text) => sql.read(text)),
  celFunc('url', [STRING], FACTS, (text) => url.read(text)),
]

/** Call this before each evaluation of a rule. */
export function resetInputLimits(): void {
  for (const parser of PARSERS) parser.reset()
}

/** A path that servers read in several ways, such as `/public/..%2Fadmin`, is left out, so a rule that reads it errors. */
function readUrl(text: string): Map<string, CelInput> {
  const { path, ...rest } = urlFacts(text)
  if (!path.startsWith('/')) return asMap({ ...rest, path })
  const parsed = readPath(path)
  const [bytes, other] = parsed instanceof Refusal ? [] : parsed.interpretations
  if (bytes === undefined || other !== undefined) return asMap(rest)
  return asMap({ ...rest, path: Buffer.from(bytes, 'latin1').toString() })
}

function asMap(facts: object): Map<string, CelInput> {
  return new Map(Object.entries(facts))
}
