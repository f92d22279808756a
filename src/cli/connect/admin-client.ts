import { readFileSync } from 'node:fs'
import { text } from 'node:stream/consumers'
import type { Command } from 'commander'
import type { ConfigSource } from '../../config/source.js'
import type { NodeResponse } from '../../http/client/node-request.js'
import { findRuntimeInfo, operatorTokenPath } from '../../store/admin/runtime-info.js'
import { STORE_FORMAT } from '../../store/schema.js'
import { globals } from '../terminal/output.js'

/** The JSON body of a POST, or else the query. */
export type RequestFields = Record<string, unknown>

/** The gateway does not answer, or cannot serve just now. */
export class Unavailable extends Error {}

/** The gateway answered with an error. `code` is that of its refusal, if it sent one. */
export class Refused extends Error {
  constructor(
    detail: string,
    readonly code: string | undefined,
  ) {
    super(detail)
  }
}

/** The admin API of a running gateway, as the user in `METEGATE_USER_TOKEN` or else as the operator. */
export class AdminClient {
  constructor(
    readonly url: string,
    private readonly token: string,
    /** A file with the one certificate to trust, whatever names it is for. */
    private readonly certificate?: string,
  ) {}

  /** Returns undefined if no gateway is running. If `METEGATE_ADMIN_URL` names one, no config is needed. */
  static async find(command: Command): Promise<AdminClient | undefined> {
    const { METEGATE_ADMIN_URL: url, METEGATE_USER_TOKEN: token } = process.env
    if (url && !/^https?:\/\/./.test(url)) throw new Error(`METEGATE_ADMIN_URL is an http or https URL, not "${url}".`)
    if (url && token) return new AdminClient(url, token)
    if (url) throw new Error('METEGATE_ADMIN_URL is set, so METEGATE_USER_TOKEN must be too.')
    const state = (await sourceOf(command)).stateDir()
    const runtimeInfo = findRuntimeInfo(state)
    if (runtimeInfo === undefined) return undefined
    if (runtimeInfo.format !== STORE_FORMAT) {
      throw new Error(
        `The running gateway (process ${runtimeInfo.pid}) is another version of Metegate than this command. ` +
          'Stop it, and start it again with `metegate serve`. CHANGELOG.md has the steps of an upgrade.',
      )
    }
    const user = token || readFileSync(operatorTokenPath(state), 'utf8').trim()
    return new AdminClient(runtimeInfo.admin, user, runtimeInfo.adminCertificate)
  }

  static async require(command: Command): Promise<AdminClient> {
    const admin = await AdminClient.find(command)
    if (admin !== undefined) return admin
    throw new Error(`No gateway is running for ${globals(command).config}. Start one with \`metegate serve\`.`)
  }

  /** Returns the reply's JSON. A refusal is thrown as an error with the refusal's detail. */
  async call<Reply>(
    method: string,
    path: string,
    fields?: RequestFields,
    headers?: Record<string, string>,
  ): Promise<Reply> {
    return JSON.parse(await text(await this.open(method, path, fields, headers)))
  }

  /** Like `call`, but returns the reply as soon as it begins. */
  async open(
    method: string,
    path: string,
    fields: RequestFields = {},
    headers?: Record<string, string>,
  ): Promise<NodeResponse> {
    const url = new URL(this.url.replace(/\/$/, '') + path)
    for (const [key, value] of Object.entries(method === 'POST' ? {} : fields)) {
      if (value !== undefined) url.searchParams.set(key, String(value))
    }
    const { sendWithNode } = await import('../../http/client/node-request.js')
    const { dialerFor } = await import('../../http/client/gateway-dial.js')
    const reply = await sendWithNode(url.origin, {
      method,
      path: url.pathname + url.search,
      headers: {
        host: url.host,
        authorization: `Bearer ${this.token}`,
        'content-type': 'application/json',
        ...headers,
      },
      body: method === 'POST' ? JSON.stringify(fields) : undefined,
      createConnection: dialerFor(url, this.certificate),
      connectionError: (cause) => new Unavailable(`The gateway at ${this.url} does not answer: ${cause.message}`),
    })
    if ((reply.statusCode ?? 500) < 300) return reply
    const body = await text(reply)
    const code = reply.headersDistinct['metegate-refusal']?.[0]
    const cause = code ? JSON.parse(body).detail : `${url} answered ${reply.statusCode}.`
    throw reply.statusCode === 503 ? new Unavailable(cause) : new Refused(cause, code)
  }
}

/** Makes one call of the admin API. Throws if no gateway is running. */
export async function callAdmin<Reply>(command: Command, ...call: Parameters<AdminClient['call']>): Promise<Reply> {
  return (await AdminClient.require(command)).call(...call)
}

/** Returns the config, unchecked and with no variable filled in, so a command works without the gateway's secrets. */
export async function sourceOf(command: Command): Promise<ConfigSource> {
  const { ConfigSource } = await import('../../config/source.js')
  return new ConfigSource(globals(command).config, process.env)
}
