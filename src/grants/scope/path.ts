import { Refusal } from '../refusal.js'

/** A request's path, parsed once. It is forwarded as `raw` and judged by all of its `readings`. */
export interface Path {
  readonly raw: string
  /** With its `?`, or empty. */
  readonly query: string
  /** Every path that some server might take `raw` for. */
  readonly interpretations: readonly string[]
}

const MAX_READINGS = 64
const PLAIN = /^(?:\/[\w~!$&'()*+,=:@-]+(?:\.[\w~!$&'()*+,=:@-]+)*)*\/?$/

/** What servers do to a path before they route it, in any order and any number of times. */
const HABITS: ((path: string) => string)[] = [
  (path) => path.replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16))),
  (path) => path.replaceAll('\\', '/'),
  (path) => path.replace(/;[^/]*/g, ''),
  (path) => path.replace(/\/{2,}/g, '/'),
  (path) => path.replace(/[\0?#].*/s, ''),
  (path) => path.split('/').map(trimLikeWindows).join('/'),
  resolveDots,
]

/** Reads an origin-form request target: a path and perhaps a query. */
export function readPath(target: string): Path | Refusal {
  const mark = target.indexOf('?')
  const raw = mark === -1 ? target : target.slice(0, mark)
  const query = mark === -1 ? '' : target.slice(mark)
  if (raw[0] !== '/' || target.includes('#')) {
    return new Refusal('ambiguous_request', 'The request target must be a path that starts with "/", without "#".')
  }
  if (PLAIN.test(raw)) return { raw, query, interpretations: [raw] }

  const readings = new Set([normalise(raw)])
  for (const reading of readings) {
    for (const habit of HABITS) readings.add(normalise(habit(reading)))
    if (readings.size > MAX_READINGS) {
      return new Refusal('ambiguous_request', `The path can be read in more than ${MAX_READINGS} ways.`)
    }
  }
  return { raw, query, interpretations: [...readings] }
}

/** Decodes the escapes that mean the same to every server: all but those of delimiters. One character is one byte. */
export function normalise(path: string): string {
  return path.replace(/%([0-9a-f]{2})/gi, (sequence, hex: string) => {
    const character = String.fromCharCode(Number.parseInt(hex, 16))
    return '\0/\\;?#%'.includes(character) ? sequence.toUpperCase() : character
  })
}

/** RFC 3986, section 5.2.4. */
function resolveDots(path: string): string {
  const segments = path.split('/').slice(1)
  const kept: string[] = []
  for (const segment of segments) {
    if (segment === '..') kept.pop()
    else if (segment !== '.') kept.push(segment)
  }
  if (segments.at(-1) === '.' || segments.at(-1) === '..') kept.push('')
  return `/${kept.join('/')}`
}

/** Windows drops the spaces and dots that end a name. */
function trimLikeWindows(segment: string): string {
  const name = segment.trimEnd()
  let end = name.length
  while (name[end - 1] === '.') end--
  return end === 0 ? name : name.slice(0, end)
}
