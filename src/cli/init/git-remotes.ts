// The coding preset's part for the project's own git remotes. Each becomes an API, so that the gateway adds the login.
import { homedir } from 'node:os'
import { httpsFormOf } from '../../sandbox/git/private-config.js'
import { outputOf } from './registries.js'
import { secretVariable } from './secret-extractor.js'

/** The variables in which the common hosts' own tools look for a token, and the user name that goes with one. */
const TOKEN_VARIABLES: Record<string, { variables: string[]; username: string }> = {
  'github.com': { variables: ['GH_TOKEN', 'GITHUB_TOKEN'], username: 'x-access-token' },
  'gitlab.com': { variables: ['GITLAB_TOKEN'], username: 'oauth2' },
}
/** Keeps git and its credential helpers from asking the user for a login that they do not have. */
const NEVER_ASK = { GIT_TERMINAL_PROMPT: '0', GIT_ASKPASS: '', SSH_ASKPASS: '', GCM_INTERACTIVE: 'never' }

export interface GitRemotes {
  /** The entries for `apis`, as lines of YAML. */
  apis: string[]
  allow: string[]
  /** The logins that git had stored, by the variable that stands for each. */
  secrets: Map<string, string>
}

export async function gitRemotes(project: string): Promise<GitRemotes> {
  const found: GitRemotes = { apis: [], allow: [], secrets: new Map() }
  const names = new Map<string, string>()
  for (const [, remote = '', address = ''] of (await outputOf('git', ['remote', '-v'], project)).matchAll(
    /^(\S+)\t(\S+)/gm,
  )) {
    const url = URL.parse(httpsFormOf(address) ?? address)
    if (url === null || !/^https?:$/.test(url.protocol)) continue
    const base = url.origin + url.pathname.replace(/\/+$/, '')
    if (names.has(base)) continue
    const stem = `git-${remote.toLowerCase().replace(/[^a-z\d]+/g, '-')}`
    const name = [...names.values()].includes(stem) ? `${stem}-${names.size}` : stem
    names.set(base, name)
    found.apis.push(
      `  ${name}:`,
      `    url: ${JSON.stringify(base)}`,
      `    ${await loginLine(name, url, found.secrets)}`,
      '    read: [POST /git-upload-pack]',
    )
  }
  if (names.size === 0) return found
  const scope = (path: string): string => `apis: [${[...names.values()].map((name) => name + path).join(', ')}]`
  found.allow.push(
    `fetch: { ${scope('')}, calls: 500, bytes: 5GB }`,
    'push: # to agent/* branches only; no tags, no deletions and no push options',
    '  class: write',
    `  ${scope('/git-receive-pack')}`,
    `  when: args.refs.all(ref, ref.name.startsWith('refs/heads/agent/') && ref.action != 'delete') && size(args.options) == 0`,
    '  calls: 100',
    '  bytes: 2GB',
  )
  return found
}

/** Takes the login from the host's usual variable, or else from the remote's URL or git's credential helpers. */
async function loginLine(name: string, url: URL, secrets: Map<string, string>): Promise<string> {
  const line = (username: string, variable: string): string =>
    `basic: { username: ${JSON.stringify(username)}, password: "\${${variable}}" }`
  const known = TOKEN_VARIABLES[url.host]
  const inEnvironment = known?.variables.find((variable) => process.env[variable])
  if (known && inEnvironment) return line(known.username, inEnvironment)

  const variable = secretVariable(`${name}_password`)
  const isTokenAsUser = url.username !== '' && url.password === ''
  const stored = await outputOf('git', ['credential', 'fill'], homedir(), {
    input: `url=${url.href}\n\n`,
    env: NEVER_ASK,
  })
  const field = (key: string): string | undefined => new RegExp(`^${key}=(.+)`, 'm').exec(stored)?.[1]
  const password = field('password') ?? (isTokenAsUser && known ? url.username : undefined)
  if (password === undefined) return `# ${line(known?.username ?? 'git', variable)} # to push, or if it is private`
  secrets.set(variable, password)
  return line(field('username') ?? known?.username ?? 'git', variable)
}
