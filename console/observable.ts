import { useLayoutEffect, useState } from 'preact/hooks'

/** A value that lives outside any one component, and calls its listeners when it changes. */
export class Observable<T> {
  private readonly listeners = new Set<() => void>()

  constructor(public value: T) {}

  set(value: T): void {
    if (value === this.value) return
    this.value = value
    for (const listener of this.listeners) listener()
  }

  /** Returns the function that unsubscribes. */
  subscribe(listener: () => void): () => void {
    this.listeners.add(listener)
    return () => this.listeners.delete(listener)
  }
}

/** Returns the observable's value, and renders the component again whenever that changes. */
export function useObservable<T>(observable: Observable<T>): T {
  const [, setRenderCount] = useState(0)
  useLayoutEffect(() => observable.subscribe(() => setRenderCount((count) => count + 1)), [observable])
  return observable.value
}

/** Makes an observable that is kept in `localStorage` under `key`, so that all tabs share it. */
export function storedObservable(key: string): Observable<string | undefined> {
  const read = (): string | undefined => localStorage.getItem(key) ?? undefined
  const stored = new Observable(read())
  stored.subscribe(() => {
    if (stored.value === undefined) localStorage.removeItem(key)
    else localStorage.setItem(key, stored.value)
  })
  addEventListener('storage', () => stored.set(read()))
  return stored
}
