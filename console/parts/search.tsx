import type { VNode } from 'preact'
import { useQuery } from '../place.js'

/** Keeps its text in the address, as `search`. */
export function Search({ label }: { label: string }): VNode {
  const [{ search = '' }, setQuery] = useQuery()
  return (
    <input
      type="search"
      class="search"
      aria-label={`Search: ${label}`}
      placeholder={label}
      value={search}
      onInput={({ currentTarget }) => setQuery({ search: currentTarget.value }, 'replaceState')}
    />
  )
}
