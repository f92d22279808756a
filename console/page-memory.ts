// Remembers what each page of the browser's history showed, so that Back returns to the same place.
import { useState } from 'preact/hooks'

/** The memory holds this many of the latest pages, and as many values of each. Both are round guesses. */
const MAX_PAGES = 20
const MAX_VALUES = 200

const pages = new Map<string, Map<string, unknown>>()

/** Names the current entry of the browser's history. */
export function historyEntry(): string {
  if (typeof history.state !== 'string') history.replaceState(String(Math.random()), '')
  return history.state
}

/** Gives what `remember` stored under `key` on this page. Each key has one caller, which knows its type. */
export function recall<T>(key: string): T | undefined {
  return pages.get(historyEntry())?.get(key) as T | undefined
}

export function remember<T>(key: string, value: T): T {
  const values = pages.get(historyEntry()) ?? new Map<string, unknown>()
  setNewest(values, key, value, MAX_VALUES)
  setNewest(pages, historyEntry(), values, MAX_PAGES)
  return value
}

export function forgetPages(): void {
  pages.clear()
}

/** Like `useState`, but the value belongs to the history's entry. It starts afresh on a link, and returns on Back. */
export function useRemembered<T>(key: string, initial: T): [T, (value: T) => void] {
  const [, setRenderCount] = useState(0)
  const set = (value: T): void => {
    remember(key, value)
    setRenderCount((count) => count + 1)
  }
  // An object is stored at once, so that the caller gets the same one each time.
  return [recall<T>(key) ?? (typeof initial === 'object' ? remember(key, initial) : initial), set]
}

function setNewest<V>(map: Map<string, V>, key: string, value: V, maxSize: number): void {
  map.delete(key)
  map.set(key, value)
  const [oldest = key] = map.keys()
  if (map.size > maxSize) map.delete(oldest)
}
