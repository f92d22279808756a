import { withTimeout } from '../../async/cancellation.js'
import type { Config } from '../../config/config.js'
import { resolveCertificate } from '../../config/sections/tls.js'
import type { ServicesWith } from '../../gate/open.js'
import { Refusal } from '../../grants/refusal.js'
import type { HttpRequest, HttpResponse } from '../../http/message.js'
import { Listener } from '../../http/server/listener.js'
import { sendRefusal } from '../../http/server/refusal-response.js'
import { DownstreamRequest } from '../../relay/downstream-request.js'
import { ContractIssuer } from './admission/contracts.js'
import { Endpoints, isOwnPath } from './admission/endpoints.js'
import { ClientAddresses, inRanges } from './auth/client-address.js'
import type { TrustedIssuer } from './auth/workload.js'
import { answerPreflight, isPreflight } from './cors.js'
import { SiteHandler } from './handler.js'
import { CHECK_PATH, ForwardAuth, isCheck, unwrap } from './modes/forward-auth.js'
import type { SiteRequest } from './modes/mode.js'
import { ReverseProxy } from './modes/reverse-proxy.js'
import { compileIssuers, compileSite, type Site } from './site.js'

/** Inbound traffic: a port for each site of the config. */
export class SiteDoor {
  readonly listeners = new Map<string, Listener>()
  private readonly urls: Record<string, string> = {}
  private readonly clients = new ClientAddresses()
  private readonly check = new ForwardAuth()
  private readonly inline: ReverseProxy
  private readonly endpoints: Endpoints
  private readonly guard: SiteHandler
  private issuers: Map<string, TrustedIssuer> | undefined
  private sites = new Map<string, Site>()

  constructor(private readonly services: ServicesWith<'gate' | 'authenticator' | 'issuer' | 'approvals' | 'refusals'>) {
    const contracts = new ContractIssuer(services)
    this.inline = new ReverseProxy(services.httpClient)
    this.endpoints = new Endpoints(services, contracts)
    this.guard = new SiteHandler(services, contracts)
    const { config, log } = services
    for (const name of config.value.sites.keys()) {
      this.listeners.set(name, new Listener((req, res) => this.handle(name, req, res), log))
    }
    config.watch((reloaded) => this.compile(reloaded))
  }

  /** Gives each site's address. */
  async listen(): Promise<Record<string, string>> {
    const config = this.services.config.value
    for (const [name, { listen, tls }] of config.sites) {
      const url = await this.listeners.get(name)?.secure(resolveCertificate(tls, config.directory)).listen(listen)
      if (url !== undefined) this.urls[name] = url
      this.compile(config)
    }
    return this.urls
  }

  /** Lets uncharged requests finish, for at most `ms`. */
  async drain(ms: number): Promise<void> {
    await withTimeout(ms, Promise.all(this.guard.passing))
  }

  private compile(config: Config): void {
    const issuers = compileIssuers(config, this.issuers, this.services)
    const sites = new Map<string, Site>()
    for (const [name, site] of config.sites) {
      const listening = this.urls[name]
      if (listening !== undefined) sites.set(name, compileSite(name, site, listening, config.profiles, issuers))
    }
    this.issuers = issuers
    this.sites = sites
  }

  private handle(name: string, req: HttpRequest, res: HttpResponse): Promise<void> | void {
    const site = this.sites.get(name)
    if (site === undefined) return sendRefusal(res, new Refusal('not_found', 'This site is no longer served.'))
    const { target } = req
    const checked = isCheck(site, target)
    if (!checked && isOwnPath(target)) return this.endpoints.handle(site, req, res)
    if (site.config.forward_auth === undefined) return this.guard.handle(this.siteRequest(site, req, res), this.inline)

    // Traefik cannot restore the check's answer to a preflight, so its recipe sends preflights here.
    if (!checked && isPreflight(req)) return answerPreflight(req, res)
    if (!checked || !inRanges(this.clients.peer(req.connection).address, site.trusted)) {
      const detail = `This port answers only ${CHECK_PATH}, and only to \`trusted_proxies\`.`
      return sendRefusal(res, new Refusal('forbidden', detail))
    }
    const original = unwrap(site, req)
    if (original instanceof Refusal) return sendRefusal(res, original)
    const request = this.siteRequest(site, original, res)
    if (!this.check.repeat(request)) return this.guard.handle(request, this.check)
  }

  private siteRequest(site: Site, req: HttpRequest, res: HttpResponse): SiteRequest {
    return { site, downstream: new DownstreamRequest(req, res), client: this.clients.of(req, site.trusted) }
  }
}
