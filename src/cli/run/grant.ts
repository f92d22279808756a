import type { IncomingMessage } from 'node:http'
import type { Command } from 'commander'
import type { RunStatement } from '../../api/admin/runs.js'
import { watchDuringRun } from '../../config/review.js'
import type { IssuedGrant } from '../../gate/lifecycle/issue.js'
import { AdminClient } from '../connect/admin-client.js'
import { tell } from '../terminal/output.js'
import { chooseProfile, type TermOptions, termFields } from '../terms.js'
import { ensureGateway, type Found } from './on-demand.js'

/** A run's grant. It lasts no longer than this process, however that ends, and the config is watched meanwhile. */
export class RunGrant implements IssuedGrant {
  private constructor(
    private readonly admin: AdminClient,
    readonly id: string,
    readonly token: string,
    private readonly attendance: IncomingMessage,
    private readonly configChanged: (() => boolean) | undefined,
  ) {}

  static async issue(
    { admin, gateway, source }: Found,
    options: TermOptions & { profile?: string },
  ): Promise<RunGrant> {
    const fields = await termFields(chooseProfile(options.profile, gateway.profiles), options)
    const { id, token } = await admin.call<IssuedGrant>('POST', '/v1/grants', fields)
    const attendance = await admin.open('POST', `/v1/grants/${id}/attend`)
    attendance.on('error', () => undefined).resume()
    attendance.socket.unref()
    return new RunGrant(admin, id, token, attendance, source && watchDuringRun(source))
  }

  async finish(reason: string, command: Command): Promise<RunStatement> {
    try {
      // A gateway that hung up has stopped or restarted, and the grant is still live in its store.
      const admin = this.attendance.destroyed ? await this.successor(command) : this.admin
      return await admin.call<RunStatement>('POST', `/v1/grants/${this.id}/finish`, { reason })
    } finally {
      this.attendance.destroy()
      if (this.configChanged?.()) tell(['The config changed during this run. `metegate reload` shows the difference.'])
    }
  }

  private async successor(command: Command): Promise<AdminClient> {
    return (await AdminClient.find(command)) ?? (await ensureGateway(command)).admin
  }
}
