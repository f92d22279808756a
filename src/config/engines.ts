// A grant's terms are stored and shown, so they name a policy engine without its credentials. Those stay in the config.
import type { Attestation } from '../grants/terms.js'
import { REDACTED, Redactor } from '../redaction/redactor.js'
import type { Config } from './config.js'
import { mayBeSecret } from './secret-forms.js'
import { hasCredentials } from './url-credentials.js'

/** In a grant's terms, the address of an engine that has credentials ends with this and the path of its setting. */
const CREDENTIALS_AT = '#credentials-at='

type RuleSections = Pick<Config, 'profiles' | 'sites'>

/**
 * Takes the credentials out of every rule that names an engine. Returns each whole URL by the address that replaced it.
 */
export function extractEngineCredentials(config: RuleSections, secrets: Config['secrets']): Config['engines'] {
  const redactor = new Redactor()
  redactor.add(...secrets.values)
  const engines = new Map<string, string>()
  for (const [setting, rule] of attestationsOf(config)) {
    if (typeof rule !== 'object' || !('engine' in rule)) continue
    if (!hasCredentials(rule.engine) && redactor.target(rule.engine) === rule.engine) continue
    const { origin, pathname } = new URL(rule.engine)
    const path = mayBeSecret(origin + pathname) ? `/${REDACTED}` : redactor.target(pathname)
    const address = origin + path + CREDENTIALS_AT + setting
    engines.set(address, rule.engine)
    rule.engine = address
  }
  return engines
}

/** The URL at which to ask the engine that terms name. Undefined if its credentials have left the config. */
export function engineUrl({ engines }: Config, address: string): string | undefined {
  return address.includes(CREDENTIALS_AT) ? engines.get(address) : address
}

function* attestationsOf({ profiles, sites }: RuleSections): Generator<[setting: string, rule: Attestation]> {
  for (const [name, { allowances }] of profiles) {
    for (const allowance of allowances) {
      for (const action of ['approve', 'extend', 'refill'] as const) {
        yield [`profiles.${name}.allow.${allowance.name}.${action}`, allowance[action]]
      }
    }
  }
  for (const [name, { offers }] of sites) {
    for (const [index, { approve }] of offers.entries()) yield [`sites.${name}.offers.${index}.approve`, approve]
  }
}
