import { randomUUID } from 'node:crypto'
import type { OAuthConfig } from '../../config/sections/apis.js'
import type { Services } from '../../gate/services.js'
import type { HostSecrets } from '../../relay/redact/host-secrets.js'
import { logFault } from '../../store/faults.js'
import { AccessTokens } from './oauth.js'

const KEYRING_NAME = 'access-tokens'
/** A token that has been replaced may still be good. The bound is per node, so no node displaces another's token. */
const TOKENS_PER_NODE = 8
/** This bounds the tokens of nodes that have restarted, and leaves room for 32 nodes. */
const TOKENS_PER_API = 256
/** A token may outlive what its endpoint said, or what we assumed when it said nothing. */
const KEPT_PAST_EXPIRY_MS = 24 * 3600_000

/** The keyring stores a list of these as JSON. */
interface SharedToken {
  api: string
  hostname: string
  /** The process that obtained the token. */
  node: string
  token: string
  keepUntil: number
}

/**
 * The OAuth access tokens of all nodes. They are sealed in the store, so that each node can redact them from replies,
 * also after a restart.
 */
export class SharedTokens {
  private readonly node = randomUUID()
  /** The keyring's text as it was last loaded. */
  private loaded: string | undefined

  constructor(
    private readonly services: Pick<Services, 'store' | 'keyring' | 'httpClient' | 'log'>,
    private readonly secrets: HostSecrets,
  ) {
    // Open streams and MCP replies need the tokens too. An API call loads them again, and is refused if it cannot.
    const logFailure = (error: unknown): void => logFault(services.log, error, 'Access tokens could not be read.')
    const load = (): void => void this.load().catch(logFailure)
    services.keyring.watch(KEYRING_NAME, load)
    load()
  }

  /** Makes the source of one API's tokens. It shares each token that it obtains. */
  forApi(api: string, hostname: string, config: OAuthConfig): AccessTokens {
    return new AccessTokens(config, this.services.httpClient, (token, lifeMs) =>
      this.share(api, hostname, token, lifeMs),
    )
  }

  /** Resolves when every node can learn of the token, which must not be used before that. */
  private async share(api: string, hostname: string, token: string, lifeMs: number): Promise<void> {
    const { node, services } = this
    const now = services.store.now()
    await services.keyring.update(KEYRING_NAME, (stored = '[]') => {
      const earlier = parse(stored).filter((one) => one.keepUntil > now && (one.token !== token || one.api !== api))
      const sameApi = earlier.filter((one) => one.api === api)
      const kept = [
        ...earlier.filter((one) => one.api !== api),
        ...sameApi.filter((one) => one.node !== node).slice(TOKENS_PER_NODE - TOKENS_PER_API),
        ...sameApi.filter((one) => one.node === node).slice(1 - TOKENS_PER_NODE),
      ]
      return JSON.stringify([...kept, { api, hostname, node, token, keepUntil: now + lifeMs + KEPT_PAST_EXPIRY_MS }])
    })
    await this.load()
  }

  /** Brings this node's secrets up to date. It reads only memory unless the tokens have changed. */
  async load(): Promise<void> {
    const stored = await this.services.keyring.peek(KEYRING_NAME)
    if (stored === undefined || stored === this.loaded) return
    this.loaded = stored
    this.secrets.setTokens(parse(stored))
  }
}

/** The keyring has authenticated the text, so it is what `share` wrote. */
function parse(stored: string): SharedToken[] {
  return JSON.parse(stored)
}
