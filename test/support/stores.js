/** Behaviour tests run on each: `describe.each(STORES)('… on %s', (store) => …)`. */
export const STORES = ['sqlite']

/** The keys that a config needs for a new, empty store of this kind. */
export async function storeSettings(store) {
  if (store !== 'sqlite') throw new Error(`no such store: ${store}`)
  return {}
}
