import { createPrivateKey } from 'node:crypto'
import { z } from 'zod'
import { readDuration } from '../../syntax/duration.js'
import { hasCredentials } from '../url-credentials.js'
import { count, duration, list, origin, positive, scalar, section, size } from '../values.js'
import { classKeys } from './classes.js'

/** A pattern of `egress.hosts`. `host` is as `URL` gives it, and may start with `*.`. No port means any. */
export interface HostPattern {
  host: string
  port: number | undefined
}

const HOST_PATTERN = /^(\*\.)?(\[[\da-f:.]+\]|[^\s/\\?#@*:]+)(?::(\d{1,5}))?$/i

export function readHostPattern(text: string): HostPattern | undefined {
  const [, wildcard = '', name, port] = HOST_PATTERN.exec(text.trim()) ?? []
  if (name === undefined || !URL.canParse(`http://${name}:${port ?? ''}`)) return undefined
  const host = wildcard + new URL(`http://${name}`).hostname.replace(/\.+$/, '')
  return { host, port: port === undefined ? undefined : Number(port) }
}

/** The normal spelling of a pattern. */
export function nameOfPattern({ host, port }: HostPattern): string {
  return port === undefined ? host : `${host}:${port}`
}

const retain = z.preprocess(
  (input) => (input === false ? 'false' : input),
  scalar('false, or a duration with a unit, such as 1h', (text) => (text === 'false' ? false : readDuration(text))),
)
export const contact = scalar('a URL or an e-mail address, in ASCII without spaces or brackets', (text) =>
  /^[\x21-\x27\x2a-\x5b\x5d-\x7e]{3,200}$/.test(text.trim()) ? text.trim() : undefined,
).refine((text) => !hasCredentials(text), 'the contact is shown to strangers, so it cannot hold credentials')

/** A request with such a header is answered for its own caller alone. */
export const CREDENTIAL_HEADER = /auth|cookie|token|key|secret|session|passw|credential|signature|jwt/

const ignoredHeader = scalar('the name of a header', (text) =>
  /^[\w.-]+$/.test(text.trim()) ? text.trim().toLowerCase() : undefined,
).refine((name) => !CREDENTIAL_HEADER.test(name), 'this header may hold a credential, so it cannot be ignored')

const signingKey = z.string().refine((pem) => {
  try {
    return createPrivateKey(pem).asymmetricKeyType === 'ed25519'
  } catch {
    // The parser's message could quote the key, so the message below stands for it.
    return false
  }
}, 'expected an Ed25519 private key in PEM, as `openssl genpkey -algorithm ed25519` makes; give it as ${NAME}')

const host = section({
  kind: z.enum(['site', 'api']).default('site'),
  interval: duration.optional(),
  concurrency: positive.optional(),
  max_wait: duration.optional(),
  burst: count.optional(),
  retain: retain.optional(),
  private: z.boolean().default(false),
  tunnel: z.boolean().default(false),
  ...classKeys,
})

export type HostConfig = z.output<typeof host>

/** The hosts that have settings of their own, by the normal spelling of their patterns. */
const hosts = z.record(z.string(), host).transform((written, context) => {
  const byName = new Map<string, HostConfig>()
  for (const [key, value] of Object.entries(written)) {
    const report = (message: string): void => context.addIssue({ code: 'custom', path: [key], message })
    const pattern = readHostPattern(key)
    if (pattern === undefined) report(`"${key}" is not a host; write NAME, NAME:PORT or *.NAME, with no scheme or path`)
    else if (byName.has(nameOfPattern(pattern))) report(`"${key}" names the same host as an earlier entry`)
    else if (value.tunnel && value.read.length + value.write.length + value.irreversible.length > 0) {
      report('requests inside a tunnel cannot be seen, so class rules would not hold; remove them or `tunnel`')
    } else byName.set(nameOfPattern(pattern), value)
  }
  return byName
})

export const egress = section({
  contact: contact.optional(),
  issuer: origin.optional(),
  signing_key: signingKey.optional(),
  interval: duration.prefault('1s'),
  concurrency: positive.prefault(6),
  max_wait: duration.prefault('60s'),
  burst: count.prefault(50),
  retain: retain.optional(),
  ignore_headers: list(ignoredHeader).prefault([]),
  cache: section({ memory: size.prefault('64MiB'), disk: size.prefault('1GiB') }).prefault({}),
  hosts: hosts.prefault({}),
})

export type EgressConfig = z.output<typeof egress>
