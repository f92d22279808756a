import type { Services } from '../../../gate/services.js'
import { digestOf } from '../../../gate/tokens.js'
import { canonicalJson, readJson } from '../../../grants/json.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Entry } from '../../../ledger/entry.js'
import { clip } from '../../../redaction/redactor.js'
import { Table } from '../../../store/table.js'
import type { Era } from '../protocol/protocol.js'
import { fieldsOf, type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import type { Listing } from './listing.js'

/** What a model reads of a tool, and so what a server could change to steer it. */
const WATCHED = ['title', 'description', 'inputSchema', 'outputSchema', 'annotations']
const MAX_REMEMBERED = 5000
const MAX_NOTES_AT_ONCE = 100
const MAX_QUOTED_LENGTH = 1000

/** Each tool's name, then a digest of each watched field. By server and era: the eras spell schemas differently. */
const FINGERPRINTS = new Table<[string, string[]][]>('tools')

/** Notes in the ledger when a server's tools change, across restarts of the server and of the gateway. */
export class Drift {
  /** The last list of each era that was compared, which spares the store nearly all of them. */
  private readonly compared = new Map<Era, Listing>()

  constructor(
    private readonly server: string,
    private readonly services: Services,
  ) {}

  async note(era: Era, tools: Listing): Promise<void> {
    if (this.compared.get(era)?.consistsOf(tools.pages)) return
    const prints = [...tools.entries].map(([name, tool]) => ({ name, print: fingerprints(fieldsOf(tool)) }))
    const key = FINGERPRINTS.key(`${this.server} ${era}`)
    try {
      await this.services.store.transact([key], (tx) => {
        const before = tx.get(key)
        const known = new Map(before)
        const notes = prints.flatMap(({ name, print }) => {
          const old = known.get(name)
          const changed = WATCHED.filter((_, index) => old?.[index] !== print[index])
          known.set(name, print)
          return before === undefined || changed.length === 0 ? [] : this.entry(name, old && changed, tools)
        })
        if (before !== undefined && notes.length === 0) return
        tx.put(key, [...known].slice(-MAX_REMEMBERED))
        for (const note of notes.slice(0, MAX_NOTES_AT_ONCE)) tx.record(note)
      })
      this.compared.set(era, tools)
    } catch (error) {
      this.services.log.warn({ err: error, server: this.server }, 'a list of tools could not be compared with the last')
    }
  }

  private entry(tool: string, changed: string[] | undefined, tools: Listing): Entry {
    const { redactor } = this.services
    const description = redactor.text(stringOf(fieldsOf(tools.entries.get(tool)).get('description')) ?? '')
    return {
      event: 'note',
      door: 'tools',
      operation: 'tools/list',
      action: changed === undefined ? 'tool_added' : 'tool_changed',
      target: redactor.target(`${this.server}.${tool}`),
      detail: changed === undefined ? 'The tool is new.' : `The tool changed its ${changed.join(' and ')}.`,
      data: { changed, description: clip(description, MAX_QUOTED_LENGTH) },
    }
  }
}

function fingerprints(tool: RawJsonObject): string[] {
  return WATCHED.map((key) => {
    const text = tool.get(key) ?? 'null'
    const json = readJson(text)
    return digestOf(json instanceof Refusal ? text : canonicalJson(json)).slice(0, 22)
  })
}
