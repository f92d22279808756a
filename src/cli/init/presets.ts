// The starting configs that `init --preset` offers.
import { isPlainlyPrivate } from '../../api/admin/explain/describe.js'
import { gitRemotes } from './git-remotes.js'
import { findSubscriptions, modelLines } from './models.js'
import { findGitHosts, findRegistries } from './registries.js'

export type PresetName = 'research' | 'coding' | 'site'

/** The pieces of a config, as lines of YAML. */
export interface Preset {
  profile: string
  /** Whole top-level sections. */
  sections: string[]
  /** The profile's keys that come before `allow`. */
  terms: string[]
  /** The profile's allowances. */
  allow: string[]
  /** Further profiles. */
  others?: string[]
  /** Secrets to save, by the variable that stands for each in the config. */
  secrets?: Map<string, string>
}

/** These budgets are round guesses, low enough that a first run cannot be a costly surprise. */
const SMALL_BUDGET = { run: 5, month: 100 }
const CODING_BUDGET = { run: 20, month: 500 }

/** Used when servers were imported and no preset was named. */
export function toolsOnly(): Preset {
  const models = modelLines(SMALL_BUDGET)
  return {
    profile: 'agent',
    sections: models.section,
    terms: [
      'ttl: 8h',
      "limits: { calls: 2000, writes: 100 } # for the grant's whole life, subagents included",
      ...models.terms,
    ],
    allow: ['# web: { urls: ["https://docs.example.com/"], calls: 500 }', ...models.allow],
  }
}

export const PRESETS: Record<PresetName, (project: string) => Preset | Promise<Preset>> = { research, coding, site }

function research(): Preset {
  const models = modelLines(SMALL_BUDGET)
  return {
    profile: 'research',
    sections: [
      ...models.section,
      'egress:',
      '  # contact: https://example.com/bot # tells hosts who is reading',
      '  interval: 1s # between requests to one host, for all your agents together',
      '',
    ],
    terms: [
      'ttl: 2h',
      "limits: { calls: 2000, in_flight: 16 } # for the grant's whole life, subagents included",
      ...models.terms,
    ],
    allow: [
      '# Any public host, to read. A URL can carry data out, so name the hosts if the agent sees private data.',
      'web: { urls: ["*"], calls: 1000, bytes: 500MB }',
      ...models.allow,
    ],
  }
}

async function coding(project: string): Promise<Preset> {
  const [registries, git, remotes] = await Promise.all([
    findRegistries(project),
    findGitHosts(project),
    gitRemotes(project),
  ])
  const logins = findSubscriptions()
  const models = modelLines(CODING_BUDGET, logins)
  const hosts = new Map<string, string[]>()
  const addHosts = (urls: URL[] | undefined, ...reads: string[]): void => {
    for (const { host } of urls ?? []) hosts.set(host, [...(hosts.get(host) ?? []), ...reads])
  }
  for (const urls of registries.values()) addHosts(urls)
  // An audit and a fetch are POSTs, although they only read.
  addHosts(registries.get('npm'), `{ request: POST, when: "path.endsWith('/-/npm/v1/security/advisories/bulk')" }`)
  addHosts(git, `{ request: POST, when: "path.endsWith('/git-upload-pack')" }`)
  for (const url of logins.flatMap(({ renewedAt }) => renewedAt.map((text) => new URL(text))))
    addHosts([url], `POST ${url.pathname}`)
  for (const { accountAt = [] } of logins) addHosts(accountAt.map((text) => new URL(text)))
  const prefixes = (urls: URL[]): string => `[${[...new Set(urls.map(({ origin }) => `"${origin}/"`))].join(', ')}]`
  const packages = [...registries.values()].flat()
  return {
    profile: 'coding',
    secrets: remotes.secrets,
    sections: [
      ...models.section,
      ...(remotes.apis.length > 0
        ? ['apis: # the gateway adds the login; the agent never has it', ...remotes.apis, '']
        : []),
      'egress:',
      `  # From the settings of ${[...registries.keys(), 'git'].join(', ')}. A host inside your network needs \`private: true\`.`,
      '  hosts:',
      ...[...hosts].flatMap(([host, reads]) => [
        `    "${host}":`,
        '      kind: api',
        '      interval: 0s',
        ...(isPlainlyPrivate(new URL(`http://${host}`).hostname) ? ['      private: true'] : []),
        ...(reads.length > 0 ? [`      read: [${[...new Set(reads)].join(', ')}]`] : []),
      ]),
      '',
    ],
    terms: [
      'ttl: 8h',
      "limits: { calls: 30000, writes: 200 } # for the grant's whole life, subagents included",
      ...models.terms,
    ],
    allow: [
      ...(packages.length > 0 ? [`packages: { urls: ${prefixes(packages)}, calls: 25000, bytes: 10GB }`] : []),
      ...remotes.allow,
      'git: # to clone other repositories, with no login',
      `  urls: ${prefixes(git)}`,
      `  when: path.endsWith('/info/refs') || path.endsWith('/git-upload-pack')`,
      '  calls: 500',
      '  bytes: 5GB',
      ...models.allow,
    ],
  }
}

function site(): Preset {
  return {
    profile: 'visitor',
    sections: [
      '# issuers: # whose workload identities you believe',
      '#   ci: { preset: github-actions }',
      '',
      'sites:',
      '  main:',
      '    listen: 127.0.0.1:8080 # point your edge at this',
      '    origin: http://127.0.0.1:3000 # your server',
      '    # url: https://www.example.com # the public address',
      '    # contact: webmaster@example.com # shown to whoever is refused',
      '    trusted_proxies: [127.0.0.1] # your edge, or all its visitors count as one address',
      '    open: [{ paths: [/robots.txt] }] # never counted',
      "    write: [DELETE] # so that your pages' own scripts can send it",
      '    anonymous: [{ profile: agent, agents: only }, { profile: visitor }] # without it, all need a contract',
      "    # offers: # with this `approve`, a contract's forms pass at once, as a visitor's do",
      `    #   - { profile: reader, issuer: ci, when: "claims.repository_owner_id == '1234'", approve: { policy: "true" } }`,
      '',
    ],
    terms: [
      'ttl: 10m',
      'limits: { rate: 3000/min, in_flight: 32 } # for each address, which may be an office; a burst waits its turn',
      'pool: { in_flight: 512 } # for all visitors together',
    ],
    allow: ['pages: { paths: [/] }', 'forms: { class: write, paths: [/], rate: 300/min, record_args: false }'],
    others: [
      'agent: # for a client that says that it is an AI agent, and has no contract',
      '  ttl: 10m',
      '  limits: { rate: 600/min, in_flight: 16 }',
      '  pool: { in_flight: 128 }',
      '  allow: { pages: { paths: [/] } }',
      'reader: # what an offer gives an agent that proves who it is; keep it above what a visitor gets',
      '  ttl: 1h',
      '  limits: { rate: 6000/min, in_flight: 64 }',
      '  allow:',
      '    pages: { paths: [/] }',
      '    forms: { class: write, paths: [/], calls: 36000, record_args: false }',
    ],
  }
}
