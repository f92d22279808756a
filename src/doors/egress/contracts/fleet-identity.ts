// Who the fleet is to a site: an issuer of tokens for its tasks and, with a key configured, a signer of requests.
import {
  createHash,
  createPrivateKey,
  createPublicKey,
  generateKeyPairSync,
  type KeyObject,
  randomBytes,
  randomUUID,
  sign,
} from 'node:crypto'
import type { IncomingMessage, ServerResponse } from 'node:http'
import { component, createSignatureSync, type SignerSync } from 'http-message-sig'
import { type JWK, SignJWT } from 'jose'
import { BOT_DIRECTORY } from '../../../config/sections/issuers.js'
import type { Lineage } from '../../../gate/lineage.js'
import type { Services } from '../../../gate/services.js'
import { digestOf } from '../../../gate/tokens.js'
import type { HeaderList } from '../../../http/headers.js'

const DISCOVERY = '/.well-known/openid-configuration'
const KEY_SET = '/.well-known/jwks.json'
const JWT_TTL_S = 120
const SIGNATURE_TTL_S = 120
const PUBLISHED_TTL_S = 300

interface SigningKey {
  secret: KeyObject
  jwk: JWK & { kid: string }
}

export class FleetIdentity {
  /** The gateway's own address, which is the issuer unless the config names another. Set once it listens. */
  listening = ''
  private readonly botKey: () => SigningKey | undefined

  private constructor(
    private readonly services: Services,
    private readonly issuerKey: SigningKey,
  ) {
    this.botKey = services.config.derive(({ egress }) =>
      egress.signing_key === undefined ? undefined : readKey(egress.signing_key),
    )
  }

  static async open(services: Services): Promise<FleetIdentity> {
    const pem = await services.keyring.obtain('issuer', () => {
      const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' })
      return privateKey.export({ type: 'pkcs8', format: 'pem' }).toString()
    })
    return new FleetIdentity(services, readKey(pem))
  }

  get issuer(): string {
    return this.services.config.value.egress.issuer ?? this.listening
  }

  /** It names the root grant's task: a subagent chooses its own, and could shed a revocation by choosing anew. */
  identity({ profile, rootTask }: Lineage, audience: string): Promise<string> {
    return new SignJWT({ iss: this.issuer, sub: profile, aud: audience, task: rootTask, jti: randomUUID() })
      .setProtectedHeader({ alg: 'ES256', typ: 'JWT', kid: this.issuerKey.jwk.kid })
      .setIssuedAt()
      .setExpirationTime(`${JWT_TTL_S}s`)
      .sign(this.issuerKey.secret)
  }

  /** Adds a Web Bot Auth signature, if there is a key and the agent has not signed the request itself. */
  signed(headers: HeaderList, method: string, url: string): HeaderList {
    const key = this.botKey()
    if (key === undefined || headers.includes('signature-input')) return headers
    const agent = `bot="${this.issuer}"`
    const { signature, signatureInput } = createSignatureSync(
      { kind: 'request', method, targetUri: url, fields: [{ name: 'signature-agent', value: agent }] },
      {
        label: 'bot',
        components: ['@authority', '@method', '@path', component('signature-agent', { key: 'bot' })],
        parameters: {
          ...validity(key, SIGNATURE_TTL_S),
          nonce: randomBytes(64).toString('base64'),
          tag: 'web-bot-auth',
        },
        signer: signerOf(key),
      },
    )
    return [...headers, 'signature-agent', agent, 'signature-input', signatureInput, 'signature', signature]
  }

  /** Answers a request for one of the public documents, and says whether it was one. */
  publish({ url }: IncomingMessage, res: ServerResponse): boolean {
    const { issuer } = this
    const botKey = url === BOT_DIRECTORY ? this.botKey() : undefined
    const send = (body: string, headers?: Record<string, string>): true => {
      res
        .writeHead(200, {
          'content-type': 'application/json',
          'cache-control': `max-age=${PUBLISHED_TTL_S}`,
          ...headers,
        })
        .end(body)
      return true
    }
    if (url === KEY_SET) return send(JSON.stringify({ keys: [{ ...this.issuerKey.jwk, alg: 'ES256' }] }))
    if (url === DISCOVERY) {
      const supported = {
        response_types_supported: ['id_token'],
        subject_types_supported: ['public'],
        id_token_signing_alg_values_supported: ['ES256'],
      }
      return send(JSON.stringify({ issuer, jwks_uri: issuer + KEY_SET, ...supported }))
    }
    if (botKey === undefined) return false
    const directory = JSON.stringify({ keys: [botKey.jwk] })
    return send(directory, directoryHeaders(directory, botKey, issuer))
  }
}

/** A directory is signed by the key in it, which shows that it has not been copied from another's address. */
function directoryHeaders(body: string, key: SigningKey, issuer: string): Record<string, string> {
  const digest = `sha-256=:${createHash('sha256').update(body).digest('base64')}:`
  const request = { kind: 'request', method: 'GET', targetUri: issuer + BOT_DIRECTORY, fields: [] } as const
  const { signature, signatureInput } = createSignatureSync(
    { kind: 'response', status: 200, fields: [{ name: 'content-digest', value: digest }], request },
    {
      label: 'binding',
      components: [component('@authority', { req: true }), 'content-digest'],
      parameters: { ...validity(key, 2 * PUBLISHED_TTL_S), tag: 'http-message-signatures-directory' },
      signer: signerOf(key),
    },
  )
  const type = 'application/http-message-signatures-directory+json'
  return { 'content-type': type, 'content-digest': digest, 'signature-input': signatureInput, signature }
}

/** Its id is its thumbprint (RFC 7638), as Web Bot Auth requires. */
function readKey(pem: string): SigningKey {
  const secret = createPrivateKey(pem)
  const { crv, kty, x, y } = createPublicKey(secret).export({ format: 'jwk' })
  return { secret, jwk: { crv, kty, x, y, use: 'sig', kid: digestOf(JSON.stringify({ crv, kty, x, y })) } }
}

function validity(key: SigningKey, seconds: number): { created: number; expires: number; keyid: string; alg: string } {
  const created = Math.floor(Date.now() / 1000)
  return { created, expires: created + seconds, keyid: key.jwk.kid, alg: 'ed25519' }
}

function signerOf({ secret }: SigningKey): SignerSync {
  return { algorithm: 'ed25519', sign: (data) => sign(null, data, secret) }
}
