// The network of a server with `confine.profile`: the sandbox of `metegate run`, under a grant that the gateway holds.
import type { ChildProcess } from 'node:child_process'
import { hash } from 'node:crypto'
import { readFileSync } from 'node:fs'
import type { Socket } from 'node:net'
import { join } from 'node:path'
import type { ServerProgram } from '../../../config/sections/tools.js'
import { revoke } from '../../../gate/lifecycle/amend.js'
import type { IssuedGrant } from '../../../gate/lifecycle/issue.js'
import type { ServicesWith } from '../../../gate/open.js'
import { Refusal } from '../../../grants/refusal.js'
import { bubblewrapCommand, FILES_INSIDE } from '../../../sandbox/bubblewrap.js'
import { clientVariables, writeAgentFiles } from '../../../sandbox/client-settings.js'
import { Launcher } from '../../../sandbox/launcher.js'
import { type NamedOrigin, planNetwork } from '../../../sandbox/network/plan.js'
import { NetworkRelay } from '../../../sandbox/network/relay.js'
import { LOOPBACK_ADDRESS } from '../../../sandbox/network/resolver.js'
import type { ServerPolicy } from '../../../sandbox/server-policy.js'
import { prepareTrustStores } from '../../../sandbox/trust/stores.js'
import { logFault } from '../../../store/faults.js'

/** The ledger names this as the user who issues and revokes a server's grants. */
const ISSUER = 'gateway'
/** A grant is replaced after this share of its time, so that requests under it can finish. */
const REPLACE_AT_FRACTION = 0.9
/** Node's timers take no longer delay. */
const MAX_DELAY_MS = 2 ** 31 - 1

/** The gateway's own ports, as a sandbox needs them. */
export interface OwnPorts {
  /** The gateway port, and then the admin port. */
  ports: [number, number]
  /** Connects to the gateway port. */
  dial(): Socket
  caFile: string
  origins: NamedOrigin[]
}

/** What is needed to start one process of a server. */
export interface ServerLaunchPlan {
  server: string
  profile: string
  program: ServerProgram
  policy: ServerPolicy
  bubblewrap: string
}

/** Starts servers whose only network is the gateway's own proxy. Each process has a grant, and never sees its token. */
export class ServerEgress {
  /** The revocations that are under way. */
  private readonly ending = new Set<Promise<unknown>>()

  constructor(
    private readonly services: ServicesWith<'issuer' | 'authenticator' | 'queries'>,
    private readonly ownPorts: () => OwnPorts,
  ) {}

  /** Resolves to the supervisor, whose standard streams are the server's. */
  async launch(plan: ServerLaunchPlan): Promise<ChildProcess> {
    const { program, policy, bubblewrap } = plan
    const { ports, dial, caFile, origins } = this.ownPorts()
    const ca = readFileSync(caFile, 'utf8')
    const files = writeAgentFiles(ca, join(this.services.config.value.state, 'server-files', hash('sha256', ca)))
    const network = planNetwork(origins, ports)
    const trust = await prepareTrustStores(files, policy.mounts)
    const launcher = new Launcher(bubblewrapCommand(bubblewrap, policy, { files, network, trust }), 'pipe')
    try {
      const attach = await launcher.openNetwork(network).catch(() => Promise.reject(new Error('its sandbox failed')))
      const relay = new NetworkRelay(dial, undefined)
      await this.keepGranted(plan, relay, launcher.exited)
      if (!launcher.child.connected) throw new Error('its sandbox failed')
      attach(relay)
      const url = new URL(`http://${LOOPBACK_ADDRESS}:${network.gatewayPort}`)
      const client = { url, files: FILES_INSIDE, ownHosts: network.ownHosts, nodeOptions: program.env.NODE_OPTIONS }
      launcher.start(program.command, { ...program.env, ...clientVariables(client, undefined) })
      return launcher.child
    } catch (error) {
      launcher.close()
      throw error
    }
  }

  /** Resolves once the grants of the processes that have exited are revoked. */
  async close(): Promise<void> {
    await Promise.all(this.ending)
  }

  /** Gives the relay a grant, and a new one shortly before that one's time is up, unless it has been revoked. */
  private async keepGranted(plan: ServerLaunchPlan, relay: NetworkRelay, exited: Promise<unknown>): Promise<void> {
    const { config, store, authenticator, queries, log } = this.services
    const logFailure = (error: unknown): void =>
      logFault(log, error, `the grant of the MCP server ${plan.server} failed`)
    const { id, token } = await this.issue(plan)
    relay.useToken(token)
    const replace = async (): Promise<void> => {
      const grant = await authenticator.lineage(id)
      if (grant !== undefined && (await queries.ended(grant))?.code !== 'revoked')
        await this.keepGranted(plan, relay, exited)
    }
    const ttlMs = config.value.profiles.get(plan.profile)?.ttl_ms ?? MAX_DELAY_MS
    const timer = setTimeout(
      () => replace().catch(logFailure),
      Math.min(ttlMs * REPLACE_AT_FRACTION, MAX_DELAY_MS),
    ).unref()
    void exited.then(() => {
      clearTimeout(timer)
      const ending = revoke(store, id, { by: ISSUER, reason: 'Its server has stopped.' })
        .catch(logFailure)
        .finally(() => this.ending.delete(ending))
      this.ending.add(ending)
    })
  }

  private async issue({ server, profile }: ServerLaunchPlan): Promise<IssuedGrant> {
    const grant = await this.services.issuer.issue({ profile, agent: `tools.${server}`, task: 'serve', by: ISSUER })
    if (grant instanceof Refusal) throw new Error(`it got no grant: ${grant.code}`)
    return grant
  }
}
