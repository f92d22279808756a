import { createHmac } from 'node:crypto'

/** What a signature is for, so that one kind of document cannot pass for another. */
export type Purpose = 'checkpoint' | 'archive'

/** Adds a MAC to a document that is kept outside the chains. */
export function sign<T extends object>(key: Buffer, purpose: Purpose, content: T): T & { mac: string } {
  const mac = createHmac('sha256', key).update(`${purpose}\n`).update(JSON.stringify(content)).digest('base64url')
  return { ...content, mac }
}

/** Gives the content of a document that `sign` made with this key, and undefined for anything else. */
export function unsign<T extends object>(key: Buffer, purpose: Purpose, document: unknown): T | undefined {
  const { mac, ...content } = Object(document)
  return sign(key, purpose, content).mac === mac ? content : undefined
}
