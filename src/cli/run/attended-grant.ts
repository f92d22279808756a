import type { IncomingMessage } from 'node:http'
import type { Command } from 'commander'
import type { GatewayDescription } from '../../api/gateway.js'
import type { Statement } from '../../api/runs.js'
import type { Issued } from '../../gate/issuing.js'
import type { Admin } from '../admin.js'
import { chooseProfile, type TermOptions, termFields } from '../terms.js'
import { ensureGateway } from './on-demand.js'

/** A grant that lasts no longer than this process, however that ends. */
export class AttendedGrant implements Issued {
  private constructor(
    private readonly admin: Admin,
    readonly id: string,
    readonly token: string,
    private readonly attendance: IncomingMessage,
  ) {}

  static async issue(
    admin: Admin,
    gateway: GatewayDescription,
    options: TermOptions & { profile?: string },
  ): Promise<AttendedGrant> {
    const fields = await termFields(chooseProfile(options.profile, gateway.profiles), options)
    const { id, token } = await admin.call<Issued>('POST', '/v1/grants', fields)
    const attendance = await admin.open('POST', `/v1/grants/${id}/attend`)
    attendance.on('error', () => undefined).resume()
    attendance.socket.unref()
    return new AttendedGrant(admin, id, token, attendance)
  }

  async finish(reason: string, command: Command): Promise<Statement> {
    try {
      // A gateway that hung up has stopped or restarted, and the grant is still live in its store.
      const admin = this.attendance.destroyed ? (await ensureGateway(command)).admin : this.admin
      return await admin.call<Statement>('POST', `/v1/grants/${this.id}/finish`, { reason })
    } finally {
      this.attendance.destroy()
    }
  }
}
