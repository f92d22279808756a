// Signs in to a hosted server during `init`, before there is a config for a gateway to run on.
import { pino } from 'pino'
import type { Config } from '../../config/config.js'
import { CurrentConfig } from '../../config/current.js'
import type { ListedTool } from '../../doors/mcp/upstream/inspect.js'
import { Logins } from '../../doors/mcp/upstream/login/logins.js'
import type { Failure } from '../../doors/mcp/upstream/transport/transport.js'
import { openGate } from '../../gate/open.js'
import { Redactor } from '../../redaction/redactor.js'
import { signedInLine, signIn } from '../login/sign-in.js'
import { printNotice } from '../terminal/output.js'

/**
 * Opens the store of the config that is being written, and keeps the login there. A login that an earlier config left
 * in that store is used as it is.
 */
export async function listToolsAfterLogin(config: Config, server: string): Promise<ListedTool[] | Failure> {
  const services = await openGate(new CurrentConfig(config), new Redactor(), pino({ enabled: false }))
  try {
    const logins = new Logins(services)
    const earlier = await logins.tools(server)
    if (!('failure' in earlier)) return earlier
    const status = await signIn(server, {
      begin: (redirect_uri) => logins.begin(server, { redirect_uri, scope: [] }),
      finish: (callback) => logins.finish(server, callback, 'operator'),
    })
    printNotice([signedInLine(status)])
    return await logins.tools(server)
  } finally {
    await services.gate.close(0)
    await services.httpClient.close()
    await services.storage.close()
  }
}
