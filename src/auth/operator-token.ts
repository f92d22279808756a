import type { Services } from '../gate/services.js'
import { newSecret } from '../gate/tokens.js'
import { operatorTokenPath } from '../store/admin/runtime-info.js'
import { logFault } from '../store/faults.js'
import { replaceFile } from '../store/files.js'
import type { Tx } from '../store/store.js'

const NAME = 'operator'

/** The token of the built-in operator. All nodes share it, and each keeps a copy in its state directory. */
export class OperatorToken {
  private filed: string | undefined
  private filing: Promise<void> = Promise.resolve()

  private constructor(private readonly services: Services) {}

  static async open(services: Services): Promise<OperatorToken> {
    const operator = new OperatorToken(services)
    services.keyring.watch(NAME, () =>
      operator.current().catch((error) => logFault(services.log, error, "the operator's new token was not read")),
    )
    await operator.file(await operator.stored())
    return operator
  }

  /** Asks the store each time, so a rotation holds on every node at once, and mends a copy that has missed one. */
  async current(): Promise<string> {
    const token = await this.stored()
    // On a full disk, the operator must still be able to revoke.
    await this.file(token).catch((err) => this.services.log.error({ err }, "the operator's token was not written"))
    return token
  }

  /** `record` runs in the same step. */
  async rotate(record: (tx: Tx) => void): Promise<string> {
    await this.services.keyring.replace(NAME, newSecret('mgu'), record)
    return this.current()
  }

  private stored(): Promise<string> {
    return this.services.keyring.obtain(NAME, () => newSecret('mgu'))
  }

  private file(token: string): Promise<void> {
    const write = async (): Promise<void> => {
      if (token === this.filed) return
      await replaceFile(operatorTokenPath(this.services.config.value.state), `${token}\n`)
      this.filed = token
    }
    this.filing = this.filing.then(write, write)
    return this.filing
  }
}
