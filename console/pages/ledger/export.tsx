import type { VNode } from 'preact'
import { useRef, useState } from 'preact/hooks'
import { CSV_HEADER, csvRow } from '#metegate/ledger/csv'
import type { Recorded } from '#metegate/ledger/entry'
import { printable } from '#metegate/syntax/printable'
import { useAction } from '../../action.js'
import type { Query } from '../../api.js'
import { ErrorNotice } from '../../components/layout.js'
import { download } from '../../download.js'
import { number } from '../../format.js'
import { readAllPages, readPage } from '../../ledger-reader.js'

/** An export has at most this many entries, because the file is built in the browser's memory. */
const MAX_ENTRIES = 1_000_000
const FORMATS = {
  csv: { name: 'CSV', header: CSV_HEADER, line: csvRow },
  jsonl: { name: 'JSON Lines', header: '', line: (entry: Recorded) => `${printable(JSON.stringify(entry))}\n` },
}

/** Buttons that download every entry that matches `filter`, including those that are not shown. */
export function ExportButtons({ filter }: { filter: Query }): VNode {
  const action = useAction()
  const [count, setCount] = useState(0)
  const cancelled = useRef(false)

  const save = async (extension: string, { header, line }: (typeof FORMATS)['csv']): Promise<void> => {
    const parts = [new Blob([header])]
    let total = 0
    cancelled.current = false
    setCount(0)
    // A busy gateway keeps adding entries, so the export stops at the entry that is the newest now.
    const [newest] = (await readPage({ direction: 'backward', limit: 1 })).entries
    for await (const entries of readAllPages({ ...filter, until: filter.until ?? newest?.time })) {
      if (cancelled.current) return
      total += entries.length
      if (total > MAX_ENTRIES)
        throw new Error(
          `More than ${number(MAX_ENTRIES)} entries match. Narrow the filter, or use "metegate ledger export".`,
        )
      parts.push(new Blob(entries.map(line)))
      setCount(total)
    }
    const named = Object.entries(filter).filter(([key, value]) => value && key !== 'since' && key !== 'until')
    download(['ledger', ...named.flat().map(String)], extension, parts)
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
      <ErrorNotice message={action.error} />
    </>
  )
}
