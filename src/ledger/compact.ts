// The body of a block: a JSON array in which an entry is either written whole, as an object, or as its differences from
// an earlier entry of the block that has the same fields, its base. The differences are:
//
//   how many entries back the base is, a bit for each field that differs, and then the values of those fields.
//
// The base is the last entry with those fields of the same grant, or if there is none, of any grant.
// No field needs to be declared here, and a body of store format 1, which has only whole entries, reads the same way.
import type { Dated, Entry } from './entry.js'

/**
 * Text in these fields mostly starts as its base's does, so it is written as the length of the common start and then
 * the rest. Search looks for its values in the body, so no searchable field may be here. This is part of the format.
 */
const PREFIX_CODED = ['time', 'target', 'draw']
/** Each field has a bit of a small integer. An entry with more fields is written whole. */
const MAX_FIELDS = 30
/** The shapes that one block compares its entries with. Entries of any other shape are written whole. A round guess. */
const MAX_SHAPES = 32

/** The names of an entry's fields in their order, the bits of those that are prefix coded, and the bit of `grant`. */
interface Fields {
  names: string[]
  prefixCoded: number
  grant: number
}

/** An entry that is being read. Its fields are listed only once another is based on it. */
interface ReadEntry {
  entry: Record<string, unknown>
  fields: Fields | undefined
}

/** An entry that later ones may be based on. */
interface Base {
  index: number
  values: unknown[]
}

/** The entries of a block that have the same fields. The best base is the last one of the same grant. */
interface Shape extends Fields {
  last: Base
  byGrant: Map<string | undefined, Base>
}

/** Gives a body from which `visitEntries` reads what `JSON.stringify` would have kept of the entries. */
export function compact(entries: readonly Entry[]): string {
  // A lone request commits its draw and the settle before it, which have different fields and so nothing to share.
  if (entries.length <= 2) return JSON.stringify(entries)
  const items: unknown[] = []
  const shapes: Shape[] = []
  // The two lists are reused, so that an entry with a base allocates nothing. Only their first `count` places are in use.
  const names: string[] = []
  const values: unknown[] = []
  let index = -1
  for (const entry of entries) {
    index++
    let count = 0
    for (const name in entry) {
      const value = entry[name as keyof Entry]
      if (value === undefined) continue
      names[count] = name
      values[count++] = value
    }
    const grant = typeof entry.grant === 'string' ? entry.grant : undefined
    const shape = shapeWith(shapes, names, count)
    if (shape === undefined) {
      items.push(entry)
      if (count > MAX_FIELDS || shapes.length === MAX_SHAPES) continue
      const last = { index, values: values.slice(0, count) }
      shapes.push({ ...fieldsOf(names.slice(0, count)), last, byGrant: new Map([[grant, last]]) })
      continue
    }
    let base = shape.byGrant.get(grant)
    if (base === undefined) {
      base = { index: shape.last.index, values: shape.last.values.slice() }
      shape.byGrant.set(grant, base)
    }
    items.push(index - base.index)
    writeDifferences(items, values, base.values, shape)
    base.index = index
    shape.last = base
  }
  return JSON.stringify(items)
}

/**
 * Calls back with each entry of a body, and its number. To spare a copy, the object is reused for later entries of the
 * same grant, so a caller that keeps an entry copies it. Nested values are shared too, and must not be changed.
 */
export function visitEntries(body: string, firstSeq: number, visit: (entry: Dated, seq: number) => void): void {
  const items: unknown[] = JSON.parse(body)
  /** For each entry so far, the object that holds it or its successor. */
  const read: ReadEntry[] = []
  for (let at = 0; at < items.length; ) {
    const item = items[at++]
    let current = typeof item === 'number' ? read[read.length - item] : { entry: Object(item), fields: undefined }
    if (current === undefined) throw new Error('an entry has no base')
    if (typeof item === 'number') {
      const fields = current.fields ?? fieldsOf(Object.keys(current.entry))
      current.fields = fields
      let changed = Number(items[at++])
      // The base may yet be needed by its own grant's next entry.
      if ((changed & fields.grant) !== 0) current = { entry: { ...current.entry }, fields }
      const { entry } = current
      // Each turn takes the lowest bit that is set.
      for (; changed !== 0; changed &= changed - 1) {
        const bit = changed & -changed
        const name = fields.names[31 - Math.clz32(bit)] ?? ''
        const common = fields.prefixCoded & bit ? Number(items[at++]) : 0
        entry[name] = common === 0 ? items[at++] : String(entry[name]).slice(0, common) + items[at++]
      }
    }
    // The body was written from entries, each with its time.
    visit(current.entry as unknown as Dated, firstSeq + read.length)
    read.push(current)
  }
}

function shapeWith(shapes: Shape[], names: string[], count: number): Shape | undefined {
  for (const shape of shapes) {
    if (shape.names.length !== count) continue
    let field = count - 1
    while (field >= 0 && shape.names[field] === names[field]) field--
    if (field < 0) return shape
  }
  return undefined
}

/** Writes the values that differ from those of the base, and makes them the base's for the next entry. */
function writeDifferences(items: unknown[], values: unknown[], base: unknown[], { prefixCoded }: Fields): void {
  const changedAt = items.push(0) - 1
  let changed = 0
  for (let field = 0; field < base.length; field++) {
    const value = values[field]
    const before = base[field]
    if (value === before || (typeof value === 'object' && haveSameJson(value, before))) continue
    const bit = 1 << field
    changed |= bit
    base[field] = value
    if ((prefixCoded & bit) === 0) {
      items.push(value)
    } else if (typeof value === 'string' && typeof before === 'string') {
      const common = commonStart(value, before)
      items.push(common, value.slice(common))
    } else {
      items.push(0, value)
    }
  }
  items[changedAt] = changed
}

function fieldsOf(names: string[]): Fields {
  const bitsOf = (wanted: string[]): number =>
    names.reduce((bits, name, field) => (wanted.includes(name) ? bits | (1 << field) : bits), 0)
  return { names, prefixCoded: bitsOf(PREFIX_CODED), grant: bitsOf(['grant']) }
}

function commonStart(a: string, b: string): number {
  const most = Math.min(a.length, b.length)
  let length = 0
  while (length < most && a.charCodeAt(length) === b.charCodeAt(length)) length++
  return length
}

/** Whether two values surely have the same JSON. Objects of other classes, such as dates, count as different. */
function haveSameJson(a: unknown, b: unknown): boolean {
  if (a === b) return true
  if (Array.isArray(a)) {
    if (!Array.isArray(b) || a.length !== b.length) return false
    for (let index = 0; index < a.length; index++) if (!haveSameJson(a[index], b[index])) return false
    return true
  }
  if (!isPlainObject(a) || !isPlainObject(b)) return false
  for (const name in a) if (!haveSameJson(a[name], b[name])) return false
  const names = Object.keys(b)
  let count = 0
  for (const name in a) if (name !== names[count++]) return false
  return count === names.length
}

function isPlainObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && value.constructor === Object
}
