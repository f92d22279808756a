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

/** A model reads these fields of a tool, so a server could change them to steer the model. */
const WATCHED_FIELDS = ['title', 'description', 'inputSchema', 'outputSchema', 'annotations']
/** Limits the tools in one server's stored row. It is a round guess, far above any real server's number. */
const MAX_REMEMBERED_TOOLS = 5000
/** These limit what one changed list can add to the ledger. Both are round guesses. */
const MAX_NOTES_AT_ONCE = 100
const MAX_QUOTED_LENGTH = 1000

/** Holds each tool's name and a digest of each watched field. The key includes the era, since schemas differ by era. */
const FINGERPRINTS = new Table<[string, string[]][]>('tools')

/** Notes in the ledger when a server's tools change, across restarts of the server and of the gateway. */
export class ToolDrift {
  /** The last list that was compared in each era. An unchanged list then needs no transaction. */
  private readonly compared = new Map<Era, Listing>()

  constructor(
    private readonly server: string,
    private readonly services: Services,
  ) {}

  async compare(era: Era, tools: Listing): Promise<void> {
    if (this.compared.get(era)?.consistsOf(tools.pages)) return
    const current = [...tools.entries].map(([name, tool]) => ({ name, digests: fingerprints(fieldsOf(tool)) }))
    const key = FINGERPRINTS.key(`${this.server} ${era}`)
    try {
      await this.services.store.transact([key], (tx) => {
        const before = tx.get(key)
        const known = new Map(before)
        const notes = current.flatMap(({ name, digests }) => {
          const old = known.get(name)
          const changed = WATCHED_FIELDS.filter((_, index) => old?.[index] !== digests[index])
          known.set(name, digests)
          // The first list that is ever seen is only stored.
          return before === undefined || changed.length === 0 ? [] : this.ledgerNote(name, old && changed, tools)
        })
        if (before !== undefined && notes.length === 0) return
        tx.put(key, [...known].slice(-MAX_REMEMBERED_TOOLS))
        for (const note of notes.slice(0, MAX_NOTES_AT_ONCE)) tx.record(note)
      })
      this.compared.set(era, tools)
    } catch (error) {
      this.services.log.warn({ err: error, server: this.server }, 'a list of tools could not be compared with the last')
    }
  }

  /** `changed` names the fields that differ, and is undefined for a new tool. */
  private ledgerNote(tool: string, changed: string[] | undefined, tools: Listing): Entry {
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
  return WATCHED_FIELDS.map((key) => {
    const text = tool.get(key) ?? 'null'
    const json = readJson(text)
    return digestOf(json instanceof Refusal ? text : canonicalJson(json)).slice(0, 22)
  })
}
