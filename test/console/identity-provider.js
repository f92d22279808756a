// A real OpenID Connect provider on loopback. Its only page asks for a name, and believes it.
import { generateKeyPairSync } from 'node:crypto'
import Provider from 'oidc-provider'
import { startOrigin } from '../support/http.js'

export const CLIENT = { client_id: 'metegate', client_secret: 'a-made-up-secret: with/odd+characters' }

/** `accounts` has each person's claims by their `sub`. The provider serves once `open` has the console's address. */
export async function startProvider(accounts) {
  let handle
  const origin = await startOrigin((req, res) => handle(req, res))
  const open = (redirectUri) => {
    const key = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' })
    const provider = new Provider(origin.url, {
      clients: [{ ...CLIENT, redirect_uris: [redirectUri] }],
      jwks: { keys: [key] },
      cookies: { keys: ['a made-up key'] },
      claims: { email: ['email', 'email_verified'], profile: ['preferred_username'], groups: ['groups'] },
      features: { devInteractions: { enabled: false } },
      pkce: { required: () => true },
      ttl: { AccessToken: 60, Grant: 60, IdToken: 60, Interaction: 60, Session: 60 },
      findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts[sub] }) }),
    })
    const serve = provider.callback()
    handle = (req, res) => (req.url.startsWith('/interaction/') ? interact(provider, req, res) : serve(req, res))
  }
  return { ...origin, open }
}

async function interact(provider, req, res) {
  const accountId = new URLSearchParams(req.url.split('?')[1]).get('account')
  if (accountId === null) {
    return res.writeHead(200, { 'content-type': 'text/html' }).end('<form><input name="account"></form>')
  }
  if (accountId === 'cancel') {
    return provider.interactionFinished(req, res, { error: 'access_denied', error_description: 'You cancelled.' })
  }
  const { params } = await provider.interactionDetails(req, res)
  const grant = new provider.Grant({ accountId, clientId: CLIENT.client_id })
  grant.addOIDCScope(params.scope)
  return provider.interactionFinished(req, res, { login: { accountId }, consent: { grantId: await grant.save() } })
}
