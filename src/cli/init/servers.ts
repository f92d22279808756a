// Turns hosts' entries into entries of `tools:`.
import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from 'node:path'
import { isDeepStrictEqual, parseEnv } from 'node:util'
import { describeIssues } from '../../config/issues.js'
import { OWN_SERVER, toolServers } from '../../config/sections/tools.js'
import { escapeVariables, readText } from '../../config/source.js'
import { holdsSecret } from '../../sandbox/secret-heuristics.js'
import type { HostEntry, HostFile } from './host-file.js'
import { SecretExtractor, secretVariable } from './secret-extractor.js'

const MAX_NAME_LENGTH = 36
const MAX_SERVERS = 200
const PACKAGE_RUNNERS = ['npx', 'bunx', 'uvx', 'pipx']
const FLAG_OF_VALUE = /^--[\w-]+=/

/** As it is written in the config. */
export interface Launch {
  command?: string[]
  cwd?: string
  env?: Record<string, string>
  url?: string
  headers?: Record<string, string>
}

export class Importer {
  readonly servers = new Map<string, Launch>()
  readonly vault = new SecretExtractor()
  /** What was not imported, and why. */
  readonly notes: string[] = []
  private readonly seen: [string, HostEntry][] = []

  /** `directory` is the config's. */
  constructor(private readonly directory: string) {}

  add({ file, entries }: HostFile): void {
    for (const [title, entry] of entries) {
      const flaw = typeof entry === 'string' ? entry : this.addEntry(file, title, entry)
      if (flaw !== undefined) this.notes.push(`"${title}" was not imported: ${flaw}.`)
    }
  }

  private addEntry(file: string, title: string, entry: HostEntry): string | undefined {
    if (entry.disabled) return 'it is disabled'
    if (entry.type === 'sse')
      return 'it uses the old SSE transport; give its Streamable HTTP URL, or run it through a bridge'
    if (!entry.command && !entry.url) return 'it has neither a command nor a url'
    if (title === OWN_SERVER) return 'it is this gateway'
    if (this.servers.size >= MAX_SERVERS) return `the limit is ${MAX_SERVERS} servers`
    if (this.seen.some((other) => isDeepStrictEqual(other, [title, entry]))) return undefined
    this.seen.push([title, entry])

    const name = this.freeName(title)
    const folder = dirname(resolve(file))
    // A user's own settings apply to whichever project is open.
    const project = /^\.(cursor|vscode)$/.test(basename(folder)) ? dirname(folder) : folder
    const inProject = project !== homedir() && (project !== folder || basename(file) === '.mcp.json')
    const workspace = inProject ? project : this.directory
    try {
      const launch = entry.command ? this.program(name, entry, workspace) : this.remote(name, entry, workspace)
      const flaw = this.flawIn(name, launch)
      if (flaw === undefined) this.servers.set(name, launch)
      return flaw
    } catch (error) {
      return error instanceof Error ? error.message : String(error)
    }
  }

  /** Why the config would not load with it. A variable that is not known yet counts as a good value. */
  private flawIn(name: string, launch: Launch): string | undefined {
    const filled = (key: string, value: unknown): unknown =>
      typeof value !== 'string'
        ? value
        : value.replace(/\$\{(\w+)(?::-[^}]*)?\}/g, (_, variable, at) => {
            // A complaint about a URL quotes it.
            if (key === 'url') return at === 0 ? 'https://example.com' : '1'
            return this.vault.secrets.get(variable) ?? '1'
          })
    const { error } = toolServers.safeParse({ [name]: JSON.parse(JSON.stringify(launch), filled) })
    return (
      error &&
      describeIssues(error.issues)
        .map(({ path, message }) => `${path.slice(1).join('.')}: ${message}`)
        .join('; ')
    )
  }

  private program(name: string, entry: HostEntry, workspace: string): Launch {
    const { envFile, cwd } = entry
    const [command, args] = [entry.command ?? '', entry.args ?? []]
    const fill = (value: string): string => translate(value, workspace)
    // Cursor takes a whole command line in `command`.
    const isLine = args.length === 0 && !existsSync(resolve(workspace, fill(command)))
    const words = isLine
      ? (command.match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? []).map((word) => word.replace(/(["'])(.*?)\1/g, '$2'))
      : [command, ...args]
    const fromFile = Object.entries(envFile ? readEnvFile(resolve(workspace, fill(envFile))) : {})
    const env = [
      ...fromFile.map(([key, value]) => ({ key, value: escapeVariables(String(value)) })),
      ...entry.env.map(({ key, value }) => ({ key, value: fill(value) })),
    ]
    const away = cwd ? undefined : awayFromProject(words.map(fill), workspace)
    const where = fill(cwd ?? (away ? '${HOME}' : '.'))
    return {
      command: this.vault.arguments(name, away ?? words.map(fill)),
      cwd: where.includes('${') ? where : relative(this.directory, resolve(workspace, where)) || undefined,
      env: this.settings(name, env),
    }
  }

  private remote(name: string, entry: HostEntry, workspace: string): Launch {
    const typed = (value: string): string => translate(value.replaceAll('\u00a0', ' ').trim(), workspace)
    const headers = entry.headers.map(({ key, value }) => ({ key, value: typed(value) }))
    const url = translate(entry.url ?? '', workspace).replace(/(?<=\/\/)([^/@$]*)@/, (_, credentials) => {
      headers.push({
        key: 'Authorization',
        value: `Basic ${Buffer.from(decodeURIComponent(credentials)).toString('base64')}`,
      })
      return ''
    })
    return { url: this.vault.url(name, url, 'url'), headers: this.settings(name, headers) }
  }

  private settings(server: string, pairs: { key: string; value: string }[]): Record<string, string> | undefined {
    if (pairs.length === 0) return undefined
    return Object.fromEntries(pairs.map(({ key, value }) => [key, this.vault.setting(server, key, value)]))
  }

  private freeName(title: string): string {
    const plain = title
      .normalize('NFKD')
      .replace(/\p{M}/gu, '')
      .replace(/[^\w-]+/g, '-')
      .replace(/_{2,}/g, '_')
    const trimmed = plain
      .replace(/^[-_]+/, '')
      .slice(-MAX_NAME_LENGTH + 4)
      .replace(/[-_]+$/, '')
    const stem =
      /^[a-z]/i.test(trimmed) && !(trimmed in Object.prototype) ? trimmed : `mcp-${trimmed}`.replace(/-$/, '')
    let name = stem
    for (let nth = 2; this.servers.has(name) || name === OWN_SERVER; nth++) name = `${stem}-${nth}`
    return name
  }
}

/**
 * A package runner would rather run what it finds in the project, where an agent can write, than what it fetches. So it
 * is run elsewhere, with the project's paths spelled out, unless the package itself is the project's.
 */
function awayFromProject([program = '', ...args]: string[], workspace: string): string[] | undefined {
  if (!PACKAGE_RUNNERS.includes(basename(program))) return undefined
  const isIn = (place: string, word: string): boolean =>
    word.startsWith('.') || (word !== '' && !isAbsolute(word) && existsSync(join(place, word)))
  const places = [workspace, join(workspace, 'node_modules'), join(workspace, 'node_modules', '.bin')]
  const ownFrom = args.findIndex((word) => !word.startsWith('-') && word !== 'run') + 1
  const fetched = args.slice(0, ownFrom).flatMap((word) => word.split(/=|(?<=.)@/))
  if (fetched.some((word) => places.some((place) => isIn(place, word)))) return undefined

  // A bare word that is also the name of a file could be either.
  const values = args.slice(ownFrom).map((word) => word.replace(FLAG_OF_VALUE, ''))
  const local = values.filter((value) => isIn(workspace, value))
  if (!local.every((value) => /[./]/.test(value))) return undefined
  const spelled = (word: string): string => {
    const [flag = ''] = FLAG_OF_VALUE.exec(word) ?? []
    const value = word.slice(flag.length)
    return local.includes(value) ? flag + resolve(escapeVariables(workspace), value) : word
  }
  return [program, ...args.map(spelled)]
}

/** Node's parser loses the variable after a line of spaces, and takes a lone CR for no line break. */
function readEnvFile(file: string): object {
  return parseEnv(
    readText(file)
      .replace(/\r\n?/g, '\n')
      .replace(/^[ \t]+$/gm, ''),
  )
}

/** The hosts' kinds of variable, as the config writes them. */
function translate(value: string, workspace: string): string {
  const known: Record<string, string> = {
    workspaceFolder: workspace,
    workspaceRoot: workspace,
    workspaceFolderBasename: basename(workspace),
    userHome: homedir(),
    pathSeparator: sep,
    '/': sep,
  }
  return value.replace(/\$\{(?:([^}]*)\})?/g, (whole, inside: string | undefined) => {
    if (inside === undefined) return escapeVariables(whole)
    if (Object.hasOwn(known, inside)) return escapeVariables(known[inside] ?? '')
    if (inside.startsWith('input:')) return `\${${secretVariable(inside.slice('input:'.length))}}`
    const [, variable, fallback] = /^(?:env:)?([A-Za-z_]\w*)(?::-(.*))?$/s.exec(inside) ?? []
    if (variable === undefined || fallback?.includes('${')) throw new Error(`only its host knows the value of ${whole}`)
    if (fallback === undefined) return `\${${variable}}`
    if (!holdsSecret(variable, fallback)) return `\${${variable}:-${fallback}}`
    // A default that is a secret stands alone, so that the vault takes it out of the config.
    return process.env[variable] ? `\${${variable}}` : fallback
  })
}
