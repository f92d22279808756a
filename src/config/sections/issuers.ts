import { z } from 'zod'
import { isSafeFromTampering } from '../../syntax/loopback.js'
import { destinationOf, hasCredentials } from '../url-credentials.js'
import { rule, section, text } from '../values.js'

const GITHUB = 'https://token.actions.githubusercontent.com'
export const BOT_DIRECTORY = '/.well-known/http-message-signatures-directory'

/** A party that is trusted to say who a workload is. */
export interface Issuer {
  kind: 'jwt' | 'spiffe' | 'web-bot-auth'
  /** `iss`, a SPIFFE trust domain as `spiffe://NAME`, or a bot operator's origin. */
  issuer: string
  /** A URL or a file. Without it the keys are found by OpenID Connect discovery. */
  jwks?: string
  /** Two CEL expressions over `claims`. The subject lasts across jobs, and the workload names one job. */
  subject: string
  workload: string
  /** Whether anyone in the world can get a token from this issuer. */
  public: boolean
}

const DEFAULTS: Omit<Issuer, 'issuer'> = {
  kind: 'jwt',
  subject: 'claims.sub',
  workload: 'has(claims.task) ? claims.task : claims.sub',
  public: false,
}

const PRESETS = {
  // The subject is not `sub`, which changes with the branch, so that each new branch would get a new pool.
  'github-actions': {
    issuer: GITHUB,
    subject: 'claims.repository_id',
    workload: 'string(claims.repository_id) + "/" + string(claims.check_run_id)',
    public: true,
  },
  kubernetes: { workload: 'claims["kubernetes.io"].pod.uid' },
  spiffe: { kind: 'spiffe', workload: 'claims.sub' },
  'web-bot-auth': { kind: 'web-bot-auth' },
} satisfies Record<string, Partial<Issuer>>

export const claimsRule = rule(['claims'])

export const issuer = section({
  preset: z.enum(['github-actions', 'kubernetes', 'spiffe', 'web-bot-auth']).optional(),
  issuer: text.optional(),
  trust_domain: text.optional(),
  jwks: text.optional(),
  subject: claimsRule.optional(),
  workload: claimsRule.optional(),
}).transform((written, context): Issuer => {
  const preset: typeof DEFAULTS & Partial<Issuer> = { ...DEFAULTS, ...(written.preset && PRESETS[written.preset]) }
  const name = normalizeName(preset.kind, written.trust_domain ?? written.issuer ?? preset.issuer ?? '')
  const complete: Issuer = {
    kind: preset.kind,
    issuer: name,
    jwks: written.jwks ?? (preset.kind === 'web-bot-auth' ? name + BOT_DIRECTORY : undefined),
    subject: written.subject ?? preset.subject,
    workload: written.workload ?? preset.workload,
    public: preset.public || name === GITHUB,
  }
  const problem = problemOf(complete)
  if (problem !== undefined) context.addIssue(problem)
  return complete
})

function normalizeName(kind: Issuer['kind'], name: string): string {
  if (kind === 'jwt' || name === '') return name
  const bare = name.replace(/\/$/, '')
  return kind === 'spiffe' ? `spiffe://${bare.replace(/^spiffe:\/\//, '')}` : bare
}

function problemOf({ kind, issuer, jwks }: Issuer): string | undefined {
  if (kind === 'spiffe' && (issuer === '' || jwks === undefined)) {
    return 'SPIFFE needs `trust_domain`, and its bundle as `jwks`'
  }
  if (issuer === '') return '`issuer` is missing: give the `iss` of its tokens, or the URL of a bot operator'
  if (hasCredentials(issuer)) return '`issuer` is shown to agents, so it cannot hold credentials; put them in `jwks`'
  if (jwks === undefined && !isUrl(issuer)) return 'give `jwks`: keys can be discovered only if `issuer` is a URL'
  const source = jwks ?? issuer
  if (!isUrl(source) || isSafeFromTampering(source)) return undefined
  return `keys fetched from ${destinationOf(source).url} could be replaced on the way; use https, or a file as \`jwks\``
}

export function isUrl(source: string): boolean {
  return /^https?:\/\//i.test(source) && URL.canParse(source)
}

const keySet = z.looseObject({ keys: z.array(z.looseObject({ kty: z.string(), use: z.string().optional() })) })

export type PublishedKeys = z.output<typeof keySet>

/** Throws if the bytes are not a JSON Web Key Set. */
export function parseKeySet(bytes: Uint8Array): PublishedKeys {
  const parsed = keySet.safeParse(JSON.parse(new TextDecoder().decode(bytes)))
  if (!parsed.success) throw new Error('expected a JSON Web Key Set: {"keys": [...]}')
  if (parsed.data.keys.some((key) => 'd' in key)) throw new Error('it holds a private key; give only the public ones')
  return parsed.data
}
