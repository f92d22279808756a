/** The relay takes headers as a list, and the cache by name. */
import type { HeaderList } from '../../http/headers.js'
import type { Fields } from './cache/message.js'

/** Lines that hold `secret` are left out. */
export function fieldsOf(list: HeaderList, secret?: string): Fields {
  const fields: Fields = {}
  for (let index = 0; index < list.length; index += 2) {
    const name = list[index] ?? ''
    const value = list[index + 1] ?? ''
    if (name === '__proto__' || (secret !== undefined && holds(value, secret))) continue
    fields[name] = Object.hasOwn(fields, name) ? [fields[name] ?? [], value].flat() : value
  }
  return fields
}

export function listOf(fields: Fields): HeaderList {
  const list: HeaderList = []
  for (const name in fields) {
    const value = fields[name]
    if (typeof value === 'string') list.push(name, value)
    else for (const line of value ?? []) list.push(name, line)
  }
  return list
}

function holds(value: string, secret: string): boolean {
  const readable = /^basic /i.test(value) ? Buffer.from(value.slice(6), 'base64').toString('latin1') : value
  return readable.includes(secret)
}
