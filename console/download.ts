import { localTimeText } from '#metegate/syntax/time'

/** A file's name keeps this many characters of what it describes, which every file system takes. */
const MAX_SUBJECT_LENGTH = 100

/** Saves a file whose name says what it holds and when it was made, such as `ledger-agent-bot-2027-01-31-0930.csv`. */
export function download(subject: string[], extension: string, parts: BlobPart[]): void {
  const words = subject.join('-').slice(0, MAX_SUBJECT_LENGTH)
  const now = localTimeText(Date.now(), 'start').replaceAll(':', '')
  const name = `${words}-${now}`.replace(/[^\p{L}\p{N}._]+/gu, '-')
  const url = URL.createObjectURL(new Blob(parts))
  Object.assign(document.createElement('a'), { href: url, download: `${name}.${extension}` }).click()
  URL.revokeObjectURL(url)
}
