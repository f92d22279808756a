// An identity provider and a site, both on loopback, and the few requests that every test makes of them.
import { exportJWK, generateKeyPair, SignJWT } from 'jose'
import * as oauth from 'openid-client'
import { JWT_TYPE, TOKEN_EXCHANGE } from '#metegate/admission/protocol'
import { startGateway } from '../../support/gateway.js'
import { send } from '../../support/http.js'

export const ISSUER = 'https://id.example.com'

export async function newKey(kid, alg = 'ES256') {
  const { publicKey, privateKey } = await generateKeyPair(alg)
  const jwk = { ...(await exportJWK(publicKey)), kid }
  /** A claim that is given as undefined is left out. */
  const sign = (claims) => {
    const now = Math.floor(Date.now() / 1000)
    return new SignJWT({ iat: now, exp: now + 300, ...claims }).setProtectedHeader({ alg, kid }).sign(privateKey)
  }
  return { jwk, sign }
}

export function post(url, form, headers) {
  const body = new URLSearchParams(form).toString()
  return send(url, { body, headers: { 'content-type': 'application/x-www-form-urlencoded', ...headers } })
}

export function exchangeForm(jwt, ask) {
  const details = ask && { authorization_details: JSON.stringify([{ type: 'admission', ...ask }]) }
  return { grant_type: TOKEN_EXCHANGE, subject_token_type: JWT_TYPE, subject_token: jwt, ...details }
}

/** A gateway that believes the issuer `lab`. Each of `sites` gets a port; `gateway.site(name)` talks to one. */
export async function startSites({ sites, issuers = {}, ...config }, options = {}) {
  const key = options.join?.key ?? (await newKey('one'))
  const lab = { issuer: ISSUER, jwks: './lab.jwks.json', workload: 'claims.job_id' }
  const listening = Object.entries(sites).map(([name, site]) => [name, { listen: '127.0.0.1:0', ...site }])
  const gateway = await (options.start ?? startGateway)(
    { ...config, issuers: { lab, ...issuers }, sites: Object.fromEntries(listening) },
    { ...options, files: { 'lab.jwks.json': JSON.stringify({ keys: [key.jwk] }), ...options.files } },
  )
  let jobs = 0
  const site = (name, at) => {
    const url = at ?? gateway.sites[name]
    const aud = sites[name].url ?? url
    /** By default a new job of a new subject, so that tests share no budget. */
    const jwt = (claims) => key.sign({ iss: ISSUER, aud, sub: `team-a/${++jobs}`, job_id: `job-${jobs}`, ...claims })
    const exchange = async (claims, ask) => post(`${url}/.metegate/token`, exchangeForm(await jwt(claims), ask))
    const contract = async (claims, ask) => {
      const { status, json, text } = await exchange(claims, ask)
      if (status !== 200) throw new Error(`the exchange answered ${status}: ${text}`)
      return { ...json, id: json.contract_id, token: json.access_token, terms: json.authorization_details[0] }
    }
    return { url, jwt, exchange, contract, send: (path, more) => send(url + path, more) }
  }
  return Object.assign(gateway, { key, site })
}

/** Answers "ok"; /hold starts a reply and leaves it open; `?reply-NAME=VALUE` sets a header. */
export function answer(req, res) {
  for (const [name, value] of new URLSearchParams(req.url.split('?')[1])) {
    if (name.startsWith('reply-')) res.setHeader(name.slice('reply-'.length), value)
  }
  if (req.url.endsWith('/hold')) res.write('open')
  else req.resume().on('end', () => res.end('ok'))
}

/** openid-client, configured from the site's metadata alone. */
export function discover(url) {
  /** @type {oauth.DiscoveryRequestOptions} */
  const options = { algorithm: 'oauth2', execute: [oauth.allowInsecureRequests] }
  return oauth.discovery(new URL(url), 'any', undefined, oauth.None(), options)
}
