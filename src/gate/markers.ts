// An agent that edits what it has read would write the redaction marker over the secret. To prevent that, the store
// records where a tree of grants has been shown the marker, and the doors refuse that tree's writes that hold it.

import { Refusal } from '../grants/refusal.js'
import { REDACTED, REDACTED_SHORT } from '../redaction/named-secrets.js'
import { logFault } from '../store/faults.js'
import { type Store, StoreUnavailable, Table, unavailable } from '../store/store.js'
import type { Lineage } from './lineage.js'
import type { Services } from './services.js'

/** The sources whose replies had a secret redacted, by the id of a root grant. A source is an API's host, or MCP. */
const MARKERS_SHOWN = new Table<string[]>('markers')
/** The source that stands for all MCP servers. No host can have this name. */
export const MCP_SOURCE = '(mcp)'
/** A reply's parts wait for one commit only, so this many pile up only while the store is silent. */
const MAX_WAITING_STEPS = 1000

/** This sentence also fits the 123 bytes of a WebSocket's reason for closing. */
export const MARKER_REFUSED = `The write holds "${REDACTED}" or "${REDACTED_SHORT}", which this grant was shown in place of a secret, and would overwrite it.`

/** The refusal for a write that holds the marker, if the grant's tree was shown one: by `source`, if that is given. */
export async function refusalOfMarker(store: Store, grant: Lineage, source?: string): Promise<Refusal | undefined> {
  try {
    const sources = await sourcesOf(store, grant)
    if (!sources.some((shownBy) => shownBy === (source ?? shownBy))) return undefined
  } catch (error) {
    if (error instanceof StoreUnavailable) return unavailable()
    throw error
  }
  const cure = 'Change only the parts that do not hold the marker, or ask a person to make the change.'
  return new Refusal('invalid_request', `${MARKER_REFUSED} ${cure}`)
}

/** Records that one reply shows the marker. The reply waits for that, so every node knows before the agent does. */
export class MarkerRecorder {
  private isNoted = false
  /** The steps that send the reply, while they wait for the record. After a failure they never run. */
  private waiting: (() => void)[] | undefined

  /** `failed` must end the reply. */
  constructor(
    private readonly services: Pick<Services, 'store' | 'log'>,
    private readonly grant: Lineage,
    private readonly source: string,
    private readonly failed: () => void,
  ) {}

  get isWaiting(): boolean {
    return this.waiting !== undefined
  }

  /** Says that a secret has been redacted from what the next step sends. */
  note(): void {
    if (this.isNoted) return
    this.isNoted = true
    this.waiting = []
    this.record().catch((error) => {
      logFault(this.services.log, error, 'A redacted reply failed.')
      this.failed()
    })
  }

  /** Runs a step that sends part of the reply: at once, or in its turn when the record is on disk. */
  send(step: () => void): void {
    if (this.waiting === undefined) step()
    else if (this.waiting.length < MAX_WAITING_STEPS) this.waiting.push(step)
    else this.failed()
  }

  private async record(): Promise<void> {
    const { services, grant, source } = this
    const key = MARKERS_SHOWN.key(grant.root)
    if (!(await sourcesOf(services.store, grant)).includes(source)) {
      await services.store.transact([key], (tx) => tx.put(key, [...new Set(tx.get(key)).add(source)]), {
        allowOnLowDisk: true,
      })
    }
    // A step can cause further steps, which join the end of this list.
    for (const step of this.waiting ?? []) step()
    this.waiting = undefined
  }
}

function sourcesOf(store: Store, { root }: Lineage): string[] | Promise<string[]> {
  const key = MARKERS_SHOWN.key(root)
  return store.view([key], (rows) => rows.get(key) ?? [])
}
