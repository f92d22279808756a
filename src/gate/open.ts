import { randomBytes } from 'node:crypto'
import type { Logger } from 'pino'
import type { CurrentConfig } from '../config/current.js'
import { Notifier } from '../notify/webhook.js'
import type { Redactor } from '../redaction/redactor.js'
import { readSecret } from '../store/keys/secret.js'
import { openStorage, type Storage } from '../store/open.js'
import { Gate } from './gate.js'

/** Opens the store and the gate on it, recovered and ready. */
export async function openGate(
  config: CurrentConfig,
  redactor: Redactor,
  log: Logger,
  clock?: () => number,
): Promise<{ gate: Gate; storage: Storage }> {
  config.derive(({ secrets }) => redactor.add(...secrets.values))
  const storage = await openStorage(config.value, log, clock)
  try {
    const { store, keyring } = storage
    // A tool that reads files may come upon it.
    const secret = readSecret(config.value.state, config.value.secret)
    config.derive(() => redactor.add(secret))
    const webhookSecret = await keyring.obtain('webhook', () => `whsec_${randomBytes(32).toString('base64')}`)
    const notifier = new Notifier(config, redactor, log, webhookSecret)
    return { gate: await Gate.open({ config, store, keyring, redactor, notifier, log }), storage }
  } catch (error) {
    await storage.close()
    throw error
  }
}
