// What archiving leaves behind: files of blocks, and in the store a signed record of what they add up to.
import { hash, randomBytes } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { gunzip, gzip } from 'node:zlib'
import type { SavedBalances } from '../../ledger/balances.js'
import { type Block, emptyHead, type Head, LedgerCorrupt, sign, unsign } from '../../ledger/chain.js'
import { visitEntries } from '../../ledger/compact.js'
import { replaceFile } from '../files.js'
import type { Keychain } from '../keys/keychain.js'
import type { StoreReader } from '../reader.js'
import { Table } from '../table.js'
import { changed } from './blocks.js'

/** The row that holds the signed `ArchiveBase`. */
export const ARCHIVED = new Table<unknown>('archive').key('base')
/** In a line of an archive file, this text comes between a block's other fields and its entries. */
const ENTRIES = ',"entries":'

/** How the name of a file starts that lists the names of earlier ones. */
const LIST = 'list-'
/** The names that the base holds before they go into a list. A round guess. */
const MAX_NAMES_IN_STORE = 32

/** Where the ledger in the store begins. */
export interface ArchiveBase {
  /** The last archived entry of each chain. */
  heads: Head[]
  /** The balances as of those entries. */
  balances?: SavedBalances
  /** The names of the archive files, oldest first, and the directories that they were written to. */
  files: string[]
  directories: string[]
}

/** Reads where the ledger begins. `stored` is the text of its row, if anything has been archived. */
export async function readBase(
  reader: StoreReader,
  keychain: Keychain,
): Promise<{ base: ArchiveBase; stored?: string }> {
  const document = await reader.row(ARCHIVED)
  if (document === undefined) return { base: { heads: [], files: [], directories: [] } }
  // A rotation signs the balances again, so no retired key is good for them.
  const keys = keychain.all.map(({ ledger }) => ledger)
  const base = unsign<ArchiveBase>(keys, 'archive', document)
  if (base === undefined) throw new LedgerCorrupt('the balances of the archived entries are not as they were written')
  return { base, stored: JSON.stringify(document) }
}

export function storedBase(keychain: Keychain, base: ArchiveBase): string {
  return JSON.stringify(sign(keychain.current.ledger, 'archive', base))
}

export function archivedHead({ heads }: ArchiveBase, chain: number): Head {
  return heads.find((head) => head.chain === chain) ?? emptyHead(chain)
}

/** The blocks of one archive file, as JSON Lines, while they are being gathered. */
export class ArchiveFile {
  end: Head
  private readonly lines: Buffer[] = []

  constructor(private readonly after: Head) {
    this.end = after
  }

  get entries(): number {
    return this.end.seq - this.after.seq
  }

  add(block: Block): void {
    this.lines.push(Buffer.from(lineOf(block)))
    this.end = { chain: block.chain, seq: block.seq, mac: block.mac }
  }

  /** Gives the path once the file is synced. */
  async write(directory: string): Promise<string> {
    const firstSeq = String(this.after.seq + 1).padStart(12, '0')
    // No two runs share a name, so one that gives up can remove its file without harm to the other.
    const unique = randomBytes(6).toString('hex')
    const path = join(directory, `chain-${this.end.chain}-from-${firstSeq}-${unique}.jsonl.gz`)
    await replaceFile(path, await promisify(gzip)(Buffer.concat(this.lines)))
    return path
  }
}

/** Gives the names for the base to keep. Too many go into a list of their own, so that the store does not grow. */
export async function listed(files: string[], directory: string): Promise<string[]> {
  if (files.length < MAX_NAMES_IN_STORE) return files
  const text = `${files.join('\n')}\n`
  const name = `${LIST}${digestOf(text)}.txt`
  await replaceFile(join(directory, name), text)
  return [name]
}

/** The archived blocks of a chain, in order. It looks for each file in `directories`. */
export async function* archivedBlocks(base: ArchiveBase, chain: number, directories: string[]): AsyncGenerator<Block> {
  const find = (name: string): string => {
    const path = directories.map((directory) => join(directory, name)).find(existsSync)
    if (path === undefined) throw new LedgerCorrupt(`the archive file ${name} is not in ${directories.join(' or ')}`)
    return path
  }
  let names = base.files
  // Each list starts with the name of the one before it, if there is one.
  while (names[0]?.startsWith(LIST)) {
    const path = find(names[0])
    const text = readFileSync(path, 'utf8')
    if (!path.endsWith(`${digestOf(text)}.txt`)) throw new LedgerCorrupt(`the archive file ${path} is damaged`)
    names = [...text.trimEnd().split('\n'), ...names.slice(1)]
  }
  for (const name of names) if (name.startsWith(`chain-${chain}-`)) yield* await readArchiveFile(find(name))
}

/** The digest in a list's name vouches for its text. */
function digestOf(text: string): string {
  return hash('sha256', text).slice(0, 12)
}

async function readArchiveFile(path: string): Promise<Block[]> {
  try {
    const lines = (await promisify(gunzip)(readFileSync(path))).toString().trimEnd().split('\n')
    return lines.map(blockIn)
  } catch (cause) {
    if (cause instanceof LedgerCorrupt || (cause instanceof Error && 'syscall' in cause)) throw cause
    throw new LedgerCorrupt(`the archive file ${path} is damaged`, { cause })
  }
}

/** A line has a block's entries whole, for other programs. If its MAC covers a compact body, it has that too. */
function lineOf({ body, ...rest }: Block): string {
  const entries = wholeEntries(body)
  return `${JSON.stringify(entries === body ? rest : { ...rest, body }).slice(0, -1)}${ENTRIES}${entries}}\n`
}

function blockIn(line: string): Block {
  const at = line.indexOf(ENTRIES)
  const entries = line.slice(at + ENTRIES.length, -1)
  const block: Block = { body: entries, ...JSON.parse(`${line.slice(0, at)}}`) }
  if (block.body !== entries && wholeEntries(block.body) !== entries) throw changed(block)
  return block
}

function wholeEntries(body: string): string {
  const entries: string[] = []
  visitEntries(body, 0, (entry) => entries.push(JSON.stringify(entry)))
  return `[${entries.join(',')}]`
}
