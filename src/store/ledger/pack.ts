// A pack stands for a run of blocks, in one row. It is their bodies, compressed, with what is needed to compute their
// MACs again. Only the last MAC is kept, which covers the others, so packing needs no key and changes no MAC.
import { promisify } from 'node:util'
import { deflateRaw, inflateRawSync } from 'node:zlib'

/** A pack's body is this and then base64. Any other body is a JSON array, and so starts with a bracket. */
const MARK = 'z'
/** The fastest level of compression. The next ones take much longer and save a few bytes a request. */
const LEVEL = 1
/** Runs of more characters than this are not packed, so a forged pack cannot take much memory. A round guess. */
export const MAX_PACK_LENGTH = 8_000_000
/** A character takes at most three bytes of UTF-8, and the rest is room for the counts and times. */
const MAX_PACK_BYTES = 4 * MAX_PACK_LENGTH

/** What a pack keeps of each block. */
export interface Packed {
  count: number
  time: number
  body: string
}

export function isPack(body: string): boolean {
  return body.startsWith(MARK)
}

/** The first line lists each block's count and how much later it is than the last. Each further line is a body. */
export async function pack(blocks: readonly Packed[]): Promise<string> {
  const list = blocks.map(({ count, time }, index) => [count, time - (blocks[index - 1]?.time ?? 0)])
  const text = [JSON.stringify(list), ...blocks.map(({ body }) => body)].join('\n')
  return MARK + (await promisify(deflateRaw)(text, { level: LEVEL })).toString('base64')
}

/** Throws if the text is damaged beyond reading. Any other change shows in the MAC. */
export function unpack(packed: string): Packed[] {
  const bytes = inflateRawSync(Buffer.from(packed.slice(MARK.length), 'base64'), { maxOutputLength: MAX_PACK_BYTES })
  const [list = '', ...bodies] = bytes.toString().split('\n')
  let time = 0
  return JSON.parse(list).map(([count, laterMs]: [number, number], index: number) => {
    time += laterMs
    return { count, time, body: bodies[index] ?? '' }
  })
}
