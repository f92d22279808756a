// The address bar is the state of the console: the page, and every filter on it.
import { type Query, withQuery } from './api.js'
import { Cell, useCell } from './cell.js'

export const place = new Cell(new URL(location.href))

export function href(page: string, id?: string, query: Query = {}): string {
  return withQuery(`/console/${page}${id === undefined ? '' : `/${encodeURIComponent(id)}`}`, query)
}

type How = 'pushState' | 'replaceState'

export function go(to: string, how: How = 'pushState'): void {
  history[how](null, '', to)
  place.set(new URL(location.href))
}

export function useQuery(): [Partial<Record<string, string>>, (changed: Query, how?: How) => void] {
  const { pathname, searchParams } = useCell(place)
  const query = Object.fromEntries(searchParams)
  return [query, (changed, how) => go(withQuery(pathname, { ...query, ...changed }), how)]
}

/** Lets plain links move within the console without loading it again. */
export function followLinks(): void {
  addEventListener('popstate', () => place.set(new URL(location.href)))
  addEventListener('click', (event) => {
    const to = event.target instanceof Element ? event.target.closest('a')?.getAttribute('href') : undefined
    if (!to?.startsWith('/console/') || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return
    event.preventDefault()
    go(to)
  })
}
