import { existsSync, readFileSync } from 'node:fs'

const folder = new URL('../../../../shared/data/', import.meta.url)

/** Reads a file of the outside test data, or skips the running test, saying why. */
export function outsideData(context, name: string): Buffer {
  if (!existsSync(folder)) context.skip('the outside test data (../shared/data) is absent')
  return readFileSync(new URL(name, folder))
}
