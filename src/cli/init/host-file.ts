// Reads the MCP servers out of a host's settings: Claude Code, Claude Desktop, Cursor or VS Code.
import {
  findNodeAtLocation,
  getNodeValue,
  type Node,
  type ParseError,
  parseTree,
  printParseErrorCode,
} from 'jsonc-parser'
import { z } from 'zod'
import { describeIssues } from '../../config/issues.js'
import { readText } from '../../config/source.js'
import { text } from '../../config/values.js'

/** The keys under which the hosts keep their servers. */
const SERVER_LIST_PATHS = [['mcpServers'], ['servers'], ['mcp', 'servers'], ['mcp.servers']]

/** A map of variables or headers. To a host, one that is null is not set. */
const pairs = z
  .record(z.string(), text.nullable())
  .nullish()
  .transform((all) => Object.entries(all ?? {}).flatMap(([key, value]) => (value === null ? [] : { key, value })))

const entry = z.object({
  type: z.string().nullish(),
  command: z.string().trim().nullish(),
  args: z.array(text).nullish(),
  cwd: z.string().nullish(),
  env: pairs,
  envFile: z.string().nullish(),
  url: z.string().trim().nullish(),
  headers: pairs,
  disabled: z.boolean().nullish(),
})

export type HostEntry = z.output<typeof entry>

export interface HostFile {
  file: string
  /** The key that the host keeps its servers under. */
  key: string
  /** The servers by their titles. A string says what is wrong with that entry. */
  entries: Map<string, HostEntry | string>
}

/**
 * Throws, naming the line, if the file is not JSON. Comments and trailing commas are allowed, as the hosts allow them.
 */
export function readHostFile(file: string): HostFile {
  const source = readText(file)
  const lineAt = (offset: number): number => source.slice(0, offset).split(/\r\n?|\n/).length
  const errors: ParseError[] = []
  const tree = parseTree(source, errors, { allowTrailingComma: true, allowEmptyContent: true })
  const [error] = errors
  if (error !== undefined)
    throw new Error(`${file}:${lineAt(error.offset)}: this is not JSON: ${describeSyntaxError(error, source)}`)

  const entries: HostFile['entries'] = new Map()
  const found = SERVER_LIST_PATHS.flatMap((place) => {
    const node = tree && findNodeAtLocation(tree, place)
    return node?.type === 'object' ? { key: place.join('.'), node } : []
  })
  for (const { children: [name, value] = [] } of found.flatMap(({ node }): Node[] => node.children ?? [])) {
    const parsed = entry.safeParse(value && getNodeValue(value))
    const problems = describeIssues(parsed.error?.issues ?? []).map(({ path, message }) =>
      `${path.join('.')} ${message}`.trim(),
    )
    entries.set(name?.value, parsed.data ?? `${file}:${lineAt(name?.offset ?? 0)}: ${problems.join('; ')}`)
  }
  return { file, key: found[0]?.key ?? 'mcpServers', entries }
}

/** The description does not quote the text, which may be a secret. */
function describeSyntaxError({ error, offset }: ParseError, source: string): string {
  const code = printParseErrorCode(error)
  if (code === 'InvalidEscapeCharacter' || code === 'InvalidUnicode') return 'a backslash in a string must be doubled'
  if (/['‘’“”]/.test(source.charAt(offset))) return 'strings take straight double quotes'
  if (source.startsWith('```', offset)) return 'remove the ``` lines that were copied with it'
  if (source.charAt(offset) === '\u00a0') return 'there is a no-break space; use a plain one'
  return code.replace(/(?<=.)[A-Z]/g, ' $&').toLowerCase()
}
