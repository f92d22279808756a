// Web Bot Auth: HTTP message signatures (RFC 9421) by which a host can verify whose bot is calling.
import { hash, type KeyObject, randomBytes, sign } from 'node:crypto'
import { component, createSignatureSync, type SignerSync } from 'http-message-sig'
import type { JWK } from 'jose'
import { BOT_DIRECTORY } from '../../../config/sections/issuers.js'
import type { HeaderList } from '../../../http/headers.js'

/** How long a request's signature is valid. It is made just before sending, so this mostly allows for clock skew. */
const REQUEST_SIGNATURE_TTL_S = 120

export interface SigningKey {
  privateKey: KeyObject
  /** The public key. */
  jwk: JWK & { kid: string }
}

/**
 * The headers that sign a request. `issuer` is the origin that publishes the key's directory. Later drafts make
 * `Signature-Agent` a dictionary, but Cloudflare's verifier takes only a string, and no `key` on a component.
 */
export function requestSignature(method: string, url: string, key: SigningKey, issuer: string): HeaderList {
  const agent = `"${issuer}"`
  const nonce = randomBytes(64).toString('base64')
  const { signature, signatureInput } = createSignatureSync(
    { kind: 'request', method, targetUri: url, fields: [{ name: 'signature-agent', value: agent }] },
    {
      label: 'sig1',
      components: ['@authority', '@method', '@path', 'signature-agent'],
      parameters: { ...validity(key, REQUEST_SIGNATURE_TTL_S), nonce, tag: 'web-bot-auth' },
      signer: signerOf(key),
    },
  )
  return ['signature-agent', agent, 'signature-input', signatureInput, 'signature', signature]
}

/** The headers of a key directory. It is signed by the key in it, to show that it was not copied from elsewhere. */
export function directoryHeaders(body: string, key: SigningKey, issuer: string, ttlS: number): Record<string, string> {
  const digest = `sha-256=:${hash('sha256', body, 'base64')}:`
  const request = { kind: 'request', method: 'GET', targetUri: issuer + BOT_DIRECTORY, fields: [] } as const
  const { signature, signatureInput } = createSignatureSync(
    { kind: 'response', status: 200, fields: [{ name: 'content-digest', value: digest }], request },
    {
      label: 'binding',
      components: [component('@authority', { req: true }), 'content-digest'],
      parameters: { ...validity(key, ttlS), tag: 'http-message-signatures-directory' },
      signer: signerOf(key),
    },
  )
  const type = 'application/http-message-signatures-directory+json'
  return { 'content-type': type, 'content-digest': digest, 'signature-input': signatureInput, signature }
}

function validity(key: SigningKey, ttlS: number): { created: number; expires: number; keyid: string; alg: string } {
  const created = Math.floor(Date.now() / 1000)
  return { created, expires: created + ttlS, keyid: key.jwk.kid, alg: 'ed25519' }
}

function signerOf({ privateKey }: SigningKey): SignerSync {
  return { algorithm: 'ed25519', sign: (data) => sign(null, data, privateKey) }
}
