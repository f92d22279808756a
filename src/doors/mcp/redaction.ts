import { REDACTED, type Redactor } from '../../ledger/redactor.js'
import { fieldsOf, itemsOf, objectText } from './raw-json.js'

const MAX_DEPTH = 32

/**
 * A message without the gateway's secrets, and still JSON: a secret made of digits may stand in a number, which must
 * then become a string. Nearly every message holds no secret, and costs one search.
 */
export function redactMessage(text: string, redactor: Redactor, depth = 0): string {
  const redacted = redactor.text(text)
  if (redacted === text || text.startsWith('"') || depth > MAX_DEPTH) return redacted
  const inner = (value: string): string => redactMessage(value, redactor, depth + 1)
  try {
    if (text.startsWith('[')) return `[${itemsOf(text).map(inner).join(',')}]`
    if (!text.startsWith('{')) return `"${REDACTED}"`
    // The id is the client's own, and it needs it back.
    const members = [...fieldsOf(text)]
    return objectText(
      members.map(([key, value]) => [redactor.text(key), depth === 0 && key === 'id' ? value : inner(value)]),
    )
  } catch {
    // The server's text was not JSON to begin with.
    return redacted
  }
}
