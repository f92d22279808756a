// The URL holds the console's state: which page is open, and every filter on it.
import { type Query, withQuery } from './api.js'
import { Observable, useObservable } from './observable.js'
import { remember } from './page-memory.js'

export const currentUrl = new Observable(new URL(location.href))

/** Returns the link to a section of the console, or to the item `id` in it. */
export function href(section: string, id?: string): string {
  return id === undefined ? `/console/${section}` : `/console/${section}/${encodeURIComponent(id)}`
}

/** Returns the link to the ledger's page, with `filter` applied. */
export function ledgerHref(filter: Query): string {
  return withQuery(href('ledger'), filter)
}

type HistoryMethod = 'pushState' | 'replaceState'

export function navigate(url: string, method: HistoryMethod = 'pushState'): void {
  remember('scroll', scrollY)
  history[method](method === 'replaceState' ? history.state : null, '', url)
  currentUrl.set(new URL(location.href))
}

/** Returns the URL's query parameters, and a function that changes some of them and keeps the rest. */
export function useQuery(): [Partial<Record<string, string>>, (changed: Query, method?: HistoryMethod) => void] {
  const { pathname, searchParams } = useObservable(currentUrl)
  const query = Object.fromEntries(searchParams)
  return [query, (changed, method) => navigate(withQuery(pathname, { ...query, ...changed }), method)]
}

/** Makes plain links and the browser's Back button move within the console without loading it again. */
export function startRouter(): void {
  // The browser would restore the position before the page is drawn again, so `Shell` does that instead.
  history.scrollRestoration = 'manual'
  addEventListener('scrollend', () => remember('scroll', scrollY))
  addEventListener('popstate', () => currentUrl.set(new URL(location.href)))
  addEventListener('click', (event) => {
    const url = event.target instanceof Element ? event.target.closest('a')?.getAttribute('href') : undefined
    const hasModifierKey = event.metaKey || event.ctrlKey || event.shiftKey || event.altKey
    if (!url?.startsWith('/console/') || hasModifierKey) return
    event.preventDefault()
    navigate(url)
  })
}
