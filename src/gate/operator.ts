import { logFault } from '../store/faults.js'
import { replaceFile } from '../store/files.js'
import { operatorTokenPath } from '../store/presence.js'
import type { Tx } from '../store/store.js'
import type { Core } from './core.js'
import { newSecret } from './tokens.js'

const NAME = 'operator'

/** The token of the built-in operator. All nodes share it, and each keeps a copy in its state directory. */
export class OperatorToken {
  private filed: string | undefined
  private filing: Promise<void> = Promise.resolve()

  private constructor(private readonly core: Core) {}

  static async open(core: Core): Promise<OperatorToken> {
    const operator = new OperatorToken(core)
    core.keyring.watch(NAME, () =>
      operator.current().catch((error) => logFault(core.log, error, "the operator's new token was not read")),
    )
    await operator.file(await operator.stored())
    return operator
  }

  /** Asks the store each time, so a rotation holds on every node at once, and mends a copy that has missed one. */
  async current(): Promise<string> {
    const token = await this.stored()
    // On a full disk, the operator must still be able to revoke.
    await this.file(token).catch((err) => this.core.log.error({ err }, "the operator's token was not written"))
    return token
  }

  /** `record` runs in the same step. */
  async rotate(record: (tx: Tx) => void): Promise<string> {
    await this.core.keyring.replace(NAME, newSecret('mgu'), record)
    return this.current()
  }

  private stored(): Promise<string> {
    return this.core.keyring.obtain(NAME, () => newSecret('mgu'))
  }

  private file(token: string): Promise<void> {
    const write = async (): Promise<void> => {
      if (token === this.filed) return
      await replaceFile(operatorTokenPath(this.core.config.value.state), `${token}\n`)
      this.filed = token
    }
    this.filing = this.filing.then(write, write)
    return this.filing
  }
}
