/** A row's key, `TABLE/ID`. The type of the row's value travels with it. */
export type Key<V = unknown> = string & { readonly value?: V }

/** A family of rows. Values are JSON. */
export class Table<V> {
  readonly prefix: string

  constructor(name: string) {
    this.prefix = `${name}/`
  }

  key(id: string): Key<V> {
    return this.prefix + id
  }

  /** The id in `key`, if the key belongs to this table. */
  idOf(key: string): string | undefined {
    return key.startsWith(this.prefix) ? key.slice(this.prefix.length) : undefined
  }
}
