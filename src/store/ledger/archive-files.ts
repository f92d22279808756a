// What archiving leaves behind: files of blocks, and in the store a signed record of what they add up to.
import { hash } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { gunzip, gzip } from 'node:zlib'
import type { SavedBalances } from '../../ledger/balances.js'
import { type Block, changed, emptyHead, type Head, LedgerCorrupt, unsign } from '../../ledger/chain.js'
import { expand } from '../../ledger/compact.js'
import { replaceFile } from '../files.js'
import type { StoreReader } from '../reader.js'
import { Table } from '../table.js'

/** The row that holds the signed `ArchiveBase`. */
export const ARCHIVED = new Table<unknown>('archive').key('base')
/** In a line of an archive file, this text comes between a block's other fields and its entries. */
const ENTRIES = ',"entries":'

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

export async function readBase(reader: StoreReader, key: Buffer): Promise<ArchiveBase> {
  const stored = await reader.row(ARCHIVED)
  if (stored === undefined) return { heads: [], files: [], directories: [] }
  const base = unsign<ArchiveBase>(key, 'archive', stored)
  if (base === undefined) throw new LedgerCorrupt('the balances of the archived entries are not as they were written')
  return base
}

export function archivedHead({ heads }: ArchiveBase, chain: number): Head {
  return heads.find((head) => head.chain === chain) ?? emptyHead(chain)
}

/** Writes blocks as JSON Lines, and gives the path once the file is synced. */
export async function writeArchiveFile(directory: string, after: Head, blocks: Block[]): Promise<string> {
  const lines = blocks.map(lineOf)
  // A digest in the name keeps it from replacing the file of another ledger, or of another run.
  const digest = hash('sha256', blocks.at(-1)?.mac ?? '').slice(0, 12)
  const firstSeq = String(after.seq + 1).padStart(12, '0')
  const path = join(directory, `chain-${after.chain}-from-${firstSeq}-${digest}.jsonl.gz`)
  await replaceFile(path, await promisify(gzip)(lines.join('')))
  return path
}

/** The archived blocks of a chain, in order. It looks for each file in `directories`. */
export async function* archivedBlocks(base: ArchiveBase, chain: number, directories: string[]): AsyncGenerator<Block> {
  for (const name of base.files.filter((file) => file.startsWith(`chain-${chain}-`))) {
    const path = directories.map((directory) => join(directory, name)).find(existsSync)
    if (path === undefined) throw new LedgerCorrupt(`the archive file ${name} is not in ${directories.join(' or ')}`)
    yield* await readArchiveFile(path)
  }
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
  return JSON.stringify(expand(body, 0, 0).map((entry) => Object.assign(entry, { id: undefined })))
}
