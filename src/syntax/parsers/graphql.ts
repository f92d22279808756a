// Says what a GraphQL document can do.
import { createRequire } from 'node:module'
import type { FragmentDefinitionNode, OperationDefinitionNode, parse } from 'graphql'

/** The types of operation, with the one that can do most harm first. */
const TYPES = ['mutation', 'subscription', 'query']
/** Some servers end a comment at one of these, and would run the rest of its line. */
const OTHER_LINE_BREAK = /(?![\t\n\r])[\p{Cc}\u2028\u2029]/u

export interface GraphqlFacts {
  type: string
  fields: string[]
}

/**
 * A document may hold several operations, and the request chooses one elsewhere. So the type is the most harmful of
 * them, and the fields are those of all. Throws if the text is not a document that a server could run.
 */
export function graphqlFacts(text: string): GraphqlFacts {
  if (OTHER_LINE_BREAK.test(text)) throw new Error('a document that can be read in two ways')
  const parser: { parse: typeof parse } = createRequire(import.meta.url)('graphql/language/parser.js')
  const operations: OperationDefinitionNode[] = []
  const fragments = new Map<string, FragmentDefinitionNode>()
  for (const definition of parser.parse(text, { noLocation: true }).definitions) {
    if (definition.kind === 'OperationDefinition') operations.push(definition)
    else if (definition.kind !== 'FragmentDefinition') throw new Error('a schema is not a request')
    else if (fragments.has(definition.name.value)) throw new Error('a fragment is defined twice')
    else fragments.set(definition.name.value, definition)
  }
  const type = TYPES.find((each) => operations.some(({ operation }) => operation === each))
  if (type === undefined) throw new Error('there is no operation')

  const fields = new Set<string>()
  // A set visits what is added while it is walked, and each member once, so fragments may refer to each other.
  const roots = new Set(operations.map(({ selectionSet }) => selectionSet))
  for (const selection of selectionsIn(roots)) {
    if (selection.kind === 'Field') {
      fields.add(selection.name.value)
      continue
    }
    const fragment = selection.kind === 'InlineFragment' ? selection : fragments.get(selection.name.value)
    if (fragment === undefined) throw new Error('a fragment is not defined')
    roots.add(fragment.selectionSet)
  }
  return { type, fields: [...fields] }
}

function* selectionsIn<T>(sets: Set<{ selections: readonly T[] }>): Generator<T> {
  for (const { selections } of sets) yield* selections
}
