import type { Logger } from 'pino'
import type { CurrentConfig } from '../config/current.js'
import type { Redactor } from '../ledger/redactor.js'
import type { Keyring } from '../store/keyring.js'
import type { Store } from '../store/store.js'
import type { Notifier } from './notify.js'

/** What the gate and the doors are handed. */
export interface Core {
  readonly config: CurrentConfig
  readonly store: Store
  readonly keyring: Keyring
  readonly redactor: Redactor
  readonly notifier: Notifier
  readonly log: Logger
}
