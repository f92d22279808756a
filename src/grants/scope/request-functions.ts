// The functions with which a rule understands what a request says. Each throws on text that it cannot parse, so the
// rule does not match. Each parser's library is loaded at its first use.
import { type CelInput, CelScalar, celFunc, listType, mapType } from '@bufbuild/cel'
import { recipientsIn } from '../../syntax/parsers/emails.js'
import { graphqlFacts } from '../../syntax/parsers/graphql.js'
import { SqlParser } from '../../syntax/parsers/sql.js'
import { urlFacts } from '../../syntax/parsers/url.js'

const { DYN, STRING } = CelScalar
const FACTS = mapType(STRING, DYN)

/** The most characters that each function reads. Parsing holds up other requests. The values are round guesses. */
export const MAX_INPUT_LENGTH = { emails: 8192, graphql: 65_536, sql: 65_536, url: 65_536 }
/** These take long enough that a rule could stall the gateway by calling them many times. */
export const SLOW_FUNCTIONS = ['emails', 'graphql', 'sql']

const sqlParser = new SqlParser()
const emails = bounded('emails', (text) => recipientsIn(text).map(asMap))
const graphql = bounded('graphql', (text) => asMap(graphqlFacts(text)))
const sql = bounded('sql', (text) => asMap(sqlParser.facts(text)))
const url = bounded('url', (text) => asMap(urlFacts(text)))

export const REQUEST_FUNCTIONS = [
  celFunc('emails', [STRING], listType(DYN), emails),
  celFunc('emails', [listType(DYN)], listType(DYN), (list) => {
    const texts = [...list]
    if (!texts.every((text) => typeof text === 'string')) throw new Error('a list of addresses holds only strings')
    checkLength('emails', texts.join())
    // Each is parsed alone, since a quote that one opens must not hide the next.
    return texts.flatMap(emails)
  }),
  celFunc('graphql', [STRING], FACTS, graphql),
  celFunc('sql', [STRING], FACTS, sql),
  celFunc('url', [STRING], FACTS, url),
]

/** Limits a parser's input. It also keeps the last result, since a request's rules ask about one text many times. */
function bounded<T>(name: keyof typeof MAX_INPUT_LENGTH, parse: (text: string) => T): (text: string) => T {
  let last: { text: string; result: T } | undefined
  return (text) => {
    checkLength(name, text)
    if (last?.text !== text) last = { text, result: parse(text) }
    return last.result
  }
}

function checkLength(name: keyof typeof MAX_INPUT_LENGTH, { length }: string): void {
  if (length > MAX_INPUT_LENGTH[name]) throw new Error(`${name}() reads at most ${MAX_INPUT_LENGTH[name]} characters`)
}

function asMap(facts: object): Map<string, CelInput> {
  return new Map(Object.entries(facts))
}
