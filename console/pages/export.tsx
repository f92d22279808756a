import type { VNode } from 'preact'
import { useRef, useState } from 'preact/hooks'
import { CSV_HEADER, csvRow } from '#metegate/ledger/csv'
import type { Recorded } from '#metegate/ledger/entry'
import { printable } from '#metegate/syntax/printable'
import type { Query } from '../api.js'
import { pageOf, pagesOf } from '../entries.js'
import { number } from '../format.js'
import { useAction } from '../live.js'
import { Failure } from '../parts/layout.js'

/** The file is put together in the browser. */
const MAX_ENTRIES = 1_000_000
const FORMATS = {
  csv: { name: 'CSV', header: CSV_HEADER, line: csvRow },
  jsonl: { name: 'JSON Lines', header: '', line: (entry: Recorded) => `${printable(JSON.stringify(entry))}\n` },
}

/** Saves all that matches the filter, and not only what is shown. */
export function Export({ filter }: { filter: Query }): VNode {
  const action = useAction()
  const [count, setCount] = useState(0)
  const cancelled = useRef(false)

  const save = async (extension: string, { header, line }: (typeof FORMATS)['csv']): Promise<void> => {
    const parts = [new Blob([header])]
    let total = 0
    cancelled.current = false
    setCount(0)
    // A busy gateway's ledger has no end, so the export stops at what is there now.
    const [newest] = (await pageOf({ direction: 'backward', limit: 1 })).entries
    for await (const entries of pagesOf({ ...filter, until: filter.until ?? newest?.time })) {
      if (cancelled.current) return
      total += entries.length
      if (total > MAX_ENTRIES)
        throw new Error(
          `More than ${number(MAX_ENTRIES)} entries match. Narrow the filter, or use "metegate ledger export".`,
        )
      parts.push(new Blob(entries.map(line)))
      setCount(total)
    }
    const url = URL.createObjectURL(new Blob(parts))
    Object.assign(document.createElement('a'), { href: url, download: `ledger.${extension}` }).click()
    URL.revokeObjectURL(url)
  }
  const cancel = (): void => {
    cancelled.current = true
  }

  if (action.busy) {
    return (
      <button type="button" onClick={cancel}>
        {number(count)} entries so far. Cancel
      </button>
    )
  }
  return (
    <>
      {Object.entries(FORMATS).map(([extension, format]) => (
        <button key={extension} type="button" onClick={() => action.run(() => save(extension, format))}>
          Export {format.name}
        </button>
      ))}
      <Failure message={action.error} />
    </>
  )
}
