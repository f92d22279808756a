import { useLayoutEffect, useState } from 'preact/hooks'

/** A value that lives outside any one component. */
export class Cell<T> {
  private readonly watchers = new Set<() => void>()

  constructor(public value: T) {}

  set(value: T): void {
    if (value === this.value) return
    this.value = value
    for (const changed of this.watchers) changed()
  }

  watch(changed: () => void): () => void {
    this.watchers.add(changed)
    return () => this.watchers.delete(changed)
  }
}

export function useCell<T>(cell: Cell<T>): T {
  const [, render] = useState(0)
  useLayoutEffect(() => cell.watch(() => render((count) => count + 1)), [cell])
  return cell.value
}

/** A cell that is kept in the browser and shared by its tabs. */
export function storedCell(key: string): Cell<string | undefined> {
  const read = (): string | undefined => localStorage.getItem(key) ?? undefined
  const cell = new Cell(read())
  cell.watch(() => (cell.value === undefined ? localStorage.removeItem(key) : localStorage.setItem(key, cell.value)))
  addEventListener('storage', () => cell.set(read()))
  return cell
}
