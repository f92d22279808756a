// An agent that could edit the config could write its own budget. So each run keeps a copy of the config as it found
// it, and a file that differs from any such copy is not loaded until a person accepts it.
import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { ConfigError, type ConfigSource, readText, stateHome } from './source.js'

interface Copy {
  path: string
  text: string
}

/** Gives a function for the end of the run, which says whether the file has changed. */
export function watchDuringRun(source: ConfigSource): () => boolean {
  const paths = shelves(source).map(({ directory, prefix }) => {
    mkdirSync(directory, { recursive: true, mode: 0o700 })
    return keep(join(directory, `${prefix}${process.pid}.yaml`), source.text)
  })
  return () => {
    const now = attempt(() => readText(source.file))
    const differing = paths.filter((path) => (readCopy(path) ?? now) !== now)
    if (differing.length === 0) for (const path of paths) rmSync(path, { force: true })
    return differing.length > 0
  }
}

/** The text from before the change, if the config has changed during a run and nobody has accepted it. */
export function textBeforeChange(source: ConfigSource): string | undefined {
  const copies = copiesOf(source)
  const differing = copies.find(({ text }) => text !== source.text)
  if (differing === undefined) for (const { path } of copies) if (!isLive(path)) rmSync(path, { force: true })
  return differing?.text
}

export function refuseUnaccepted(source: ConfigSource): void {
  if (textBeforeChange(source) === undefined) return
  throw new ConfigError(
    `${source.file} changed while an agent was running, so it was not loaded. ` +
      'Run `metegate reload` to see the difference and accept it.',
  )
}

export function acceptChange(source: ConfigSource): void {
  for (const { path } of copiesOf(source)) {
    if (isLive(path)) keep(path, source.text)
    else rmSync(path, { force: true })
  }
}

/** The second place is for a change to `state` itself, which would lead away from the first. */
function shelves(source: ConfigSource): { directory: string; prefix: string }[] {
  const byFile = createHash('sha256').update(source.file).digest('hex').slice(0, 16)
  return [
    { directory: join(source.stateDir(), 'runs'), prefix: '' },
    { directory: join(stateHome(source.env), 'runs'), prefix: `${byFile}.` },
  ]
}

function copiesOf(source: ConfigSource): Copy[] {
  return shelves(source)
    .filter(({ directory }) => existsSync(directory))
    .flatMap(({ directory, prefix }) =>
      readdirSync(directory)
        .filter((name) => name.startsWith(prefix) && name.endsWith('.yaml'))
        .map((name) => join(directory, name)),
    )
    .flatMap((path) => {
      const text = readCopy(path)
      return text === undefined ? [] : { path, text }
    })
}

/** A run that ends removes its copy at any moment. A copy that cannot be read for another reason may hide a change. */
function readCopy(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8')
  } catch (error) {
    if (error instanceof Error && 'code' in error && error.code === 'ENOENT') return undefined
    throw error
  }
}

function keep(path: string, text: string): string {
  writeFileSync(`${path}.new`, text, { mode: 0o600, flush: true })
  renameSync(`${path}.new`, path)
  return path
}

function isLive(path: string): boolean {
  return attempt(() => process.kill(Number(path.match(/(\d+)\.yaml$/)?.[1]), 0)) === true
}

/** For what fails safely: a config that cannot be read counts as changed, and a run that cannot be signalled as ended. */
function attempt<T>(action: () => T): T | undefined {
  try {
    return action()
  } catch {
    return undefined
  }
}
