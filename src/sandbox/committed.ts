import { spawnSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { searchPath } from './search-path.js'

const TIMEOUT_MS = 5000
/** An earlier agent may have written the repository's settings, so git gets no way to start a program that they name. */
const LIST = ['-c', 'core.fsmonitor=false', '--literal-pathspecs', 'ls-files', '--stage', '-z', '--']
const NO_TRANSPORT = { GIT_ALLOW_PROTOCOL: 'none' }

/** Of some files in `directory`, by their paths from it, those that its repository holds byte for byte. */
export function committedAsTheyAre(directory: string, files: string[]): string[] {
  if (files.length === 0 || !existsSync(join(directory, '.git'))) return []
  const { trusted } = searchPath()
  const git = trusted.map((each) => join(each, 'git')).find((path) => existsSync(path))
  if (git === undefined) return []
  const options = { cwd: directory, env: NO_TRANSPORT, timeout: TIMEOUT_MS }
  const { status, stdout } = spawnSync(git, [...LIST, ...files], options)
  if (status !== 0) return []
  const staged = new Set(stdout.toString().split('\0'))
  return files.filter((file) => {
    const bytes = readFileSync(join(directory, file))
    const id = createHash('sha1').update(`blob ${bytes.length}\0`).update(bytes).digest('hex')
    return staged.has(`100644 ${id} 0\t${file}`) || staged.has(`100755 ${id} 0\t${file}`)
  })
}
