// Reads the commands that come before the pack in a git push (gitprotocol-pack, "Reference Update Request").
import { isUtf8 } from 'node:buffer'
import { type Json, JsonObject } from '../../grants/json.js'

/** Bounds the commands of one push, which is room for about 8,000 refs. */
const MAX_COMMAND_BYTES = 2 ** 20
const COMMAND = /^([\da-f]{40}|[\da-f]{64}) ([\da-f]{40}|[\da-f]{64}) (refs\/[^\0]+)$/
const SHALLOW = /^shallow [\da-f]+$/
/** What `git check-ref-format` forbids. A server that allowed it might take the name for another. */
const BAD_REF_NAME = /[^!-~\u0080-\uffff]|[~^:?*[\\]|\.\.|@\{|\/[/.]|\.lock(\/|$)|[/.]$/
const NO_OBJECT = /^0+$/

export interface Push {
  refs: { name: string; action: 'create' | 'update' | 'delete'; from: string; to: string }[]
  /** What was given with `--push-option`. Some servers merge or deploy on them. */
  options: string[]
  capabilities: string[]
}

/** Gives the next bytes of a body, or undefined if there are not that many. */
type ReadBytes = (length: number) => Promise<Buffer | undefined>

/** Returns undefined for anything that is not a plain list of commands, such as a signed push. */
export async function readPush(read: ReadBytes): Promise<Push | undefined> {
  const lines = (await readSection(read))?.filter((line) => !SHALLOW.test(line))
  if (lines === undefined) return undefined
  const [first, capabilityText = '', ...surplus] = lines[0]?.split('\0') ?? []
  if (surplus.length > 0) return undefined
  const refs: Push['refs'] = []
  for (const line of first === undefined ? [] : [first, ...lines.slice(1)]) {
    const [, from = '', to = '', name] = COMMAND.exec(line) ?? []
    if (name === undefined || from.length !== to.length || BAD_REF_NAME.test(name)) return undefined
    refs.push({ name, action: actionOf(from, to), from, to })
  }
  // Git splits capabilities at any white space.
  const capabilities = capabilityText.split(/[\s=]+/)
  const options = capabilities.includes('push-options') ? await readSection(read) : []
  return options && { refs, options, capabilities }
}

/** A push as rules, approvers and the ledger see it. `commits` ties an approval to what is pushed, and not only where. */
export function argsOfPush({ refs, options }: Push): JsonObject {
  const object = (members: Record<string, Json>): JsonObject => new JsonObject(Object.entries(members))
  return object({
    refs: refs.map(({ name, action }) => object({ name, action })),
    commits: refs.map(({ from, to }) => `${from}..${to}`),
    options,
  })
}

function actionOf(from: string, to: string): Push['refs'][number]['action'] {
  if (NO_OBJECT.test(to)) return 'delete'
  return NO_OBJECT.test(from) ? 'create' : 'update'
}

/** Reads pkt-lines up to a flush. Each starts with its own length, in four hexadecimal digits. */
async function readSection(read: ReadBytes): Promise<string[] | undefined> {
  const lines: string[] = []
  for (let total = 0; total <= MAX_COMMAND_BYTES; ) {
    const digits = (await read(4))?.toString('latin1') ?? ''
    if (digits === '0000') return lines
    const length = /^[\da-f]{4}$/.test(digits) ? Number.parseInt(digits, 16) : 0
    const line = length >= 4 ? await read(length - 4) : undefined
    if (line === undefined || !isUtf8(line)) return undefined
    lines.push(line.toString().replace(/\n$/, ''))
    total += length
  }
  return undefined
}
