import type { Command } from 'commander'
import type { RunStatement } from '../../api/admin/runs.js'
import { watchDuringRun } from '../../config/review.js'
import type { IssuedGrant } from '../../gate/lifecycle/issue.js'
import type { NodeResponse } from '../../http/client/node-request.js'
import { AdminClient } from '../connect/admin-client.js'
import { printNotice } from '../terminal/output.js'
import { chooseProfile, type TermOptions, termFields } from '../terms.js'
import { ensureGateway, type FoundGateway } from './on-demand.js'

/**
 * A run's grant. It is tied to an open connection to the admin port, so the gateway revokes it when this process ends,
 * however that happens. The config is watched for changes meanwhile.
 */
export class RunGrant implements IssuedGrant {
  private constructor(
    private readonly admin: AdminClient,
    readonly id: string,
    readonly token: string,
    private readonly connection: NodeResponse,
    private readonly configChanged: (() => boolean) | undefined,
  ) {}

  static async issue({ admin, gateway, source }: FoundGateway, options: TermOptions): Promise<RunGrant> {
    const fields = await termFields(chooseProfile(options.profile, gateway.profiles), options)
    const { id, token } = await admin.call<IssuedGrant>('POST', '/v1/grants', fields)
    const connection = await admin.open('POST', `/v1/grants/${id}/attend`)
    connection.on('error', () => undefined).resume()
    connection.socket.unref()
    return new RunGrant(admin, id, token, connection, source && watchDuringRun(source))
  }

  /** Revokes the grant, and returns what it used and was refused. */
  async finish(reason: string, command: Command): Promise<RunStatement> {
    try {
      // A gateway that hung up has stopped or restarted, and the grant is still live in its store.
      const admin = this.connection.destroyed ? await this.restartedGateway(command) : this.admin
      return await admin.call<RunStatement>('POST', `/v1/grants/${this.id}/finish`, { reason })
    } finally {
      this.connection.destroy()
      if (this.configChanged?.())
        printNotice(['The config changed during this run. `metegate reload` shows the difference.'])
    }
  }

  private async restartedGateway(command: Command): Promise<AdminClient> {
    return (await AdminClient.find(command)) ?? (await ensureGateway(command)).admin
  }
}
