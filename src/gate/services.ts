import type { Logger } from 'pino'
import type { CurrentConfig } from '../config/current.js'
import type { HttpClient } from '../http/client/client.js'
import type { Notifier } from '../notify/webhook.js'
import type { Redactor } from '../redaction/redactor.js'
import type { Keyring } from '../store/keys/keyring.js'
import type { Store } from '../store/store.js'

/** The basic services, which nearly every part is handed. `ServicesWith` in `open.ts` adds the gate's own parts. */
export interface Services {
  readonly config: CurrentConfig
  readonly store: Store
  readonly keyring: Keyring
  readonly redactor: Redactor
  readonly notifier: Notifier
  readonly httpClient: HttpClient
  readonly log: Logger
}
