// Sets up a coding agent that has a recipe: its model routes, its MCP servers, its login and its files.
import { realpathSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import type { GatewayDescription } from '../../api/admin/gateway.js'
import type { Environment } from '../../config/source.js'
import { settingsFileOf } from '../../sandbox/agents/directories.js'
import { hasLogin, subscriptionOf } from '../../sandbox/agents/login.js'
import type { ProviderRecipe, Recipe } from '../../sandbox/agents/recipe.js'
import { AgentSetup, type ModelRoute } from '../../sandbox/agents/setup.js'
import { AgentState, readSettings, removeRunFiles, runsDirectory } from '../../sandbox/agents/state.js'
import { findRepository } from '../../sandbox/git/repository.js'
import type { KnownSecrets } from '../../sandbox/known-secrets.js'
import type { SandboxPolicy } from '../../sandbox/policy.js'
import { entriesOf } from '../../sandbox/secret-scan.js'
import { isRunning } from '../../store/admin/runtime-info.js'
import { printNotice } from '../terminal/output.js'
import { providerFor } from './model-variables.js'
import { MAIN } from './on-demand.js'

export interface AgentCommand {
  argv: string[]
  env: Environment
}

export class KnownAgent {
  /** It is undefined in a run that is not confined, which uses the user's own files. */
  readonly state: AgentState | undefined
  private readonly routes: ModelRoute[]

  constructor(
    private readonly recipe: Recipe,
    private readonly gateway: GatewayDescription,
    private readonly policy: SandboxPolicy | undefined,
    private readonly secrets: KnownSecrets,
  ) {
    this.routes = recipe.providers.map((provider) => this.routeTo(provider))
    if (this.routes.every(({ path }) => path === undefined)) {
      const cure = '`metegate init` writes one for each key and login that it finds'
      printNotice([
        `${recipe.title} calls ${recipe.providers[0]?.api}, but the config has no such entry under \`models\`: ${cure}.`,
      ])
    }
    if (policy === undefined) return
    removeFilesOfDeadRuns()
    this.state = new AgentState(recipe, policy.agentDirectories, policy.cwd, secrets)
  }

  /** The variables that may hold a login which this agent is given. */
  get loginVariables(): string[] {
    return this.routes.flatMap(({ provider, usesLogin }) => (usesLogin && provider.login?.variable) || [])
  }

  /** Writes the agent's files, and returns the command with what the recipe adds. */
  async prepare({ argv, env }: AgentCommand, url: URL, token: string, profile: string): Promise<AgentCommand> {
    const { recipe, policy, routes, state, secrets } = this
    const cwd = realpathSync('.')
    const projects = [...new Set([cwd, findRepository(cwd, homedir())?.top ?? cwd])]
    const inProject = recipe.settingsFile?.inProject
    const usersSettings = await readSettings(settingsFileOf(recipe), secrets)
    const projectsSettings = await Promise.all(
      projects.map((project) => readSettings(inProject && join(project, inProject), secrets)),
    )
    const setup = new AgentSetup(recipe, {
      origin: url.origin,
      token,
      projects,
      metegate: MAIN,
      usersSettings,
      projectsSettings,
      servers: this.gateway.servers?.[profile] ?? [],
      routes,
      isConfined: policy !== undefined,
    })
    await state?.writeSettings(setup.settingsOver(usersSettings))
    const added = [...setup.args, ...setup.settingsArgs]
    state?.lendLogins(routes.flatMap(({ provider, usesLogin }) => (usesLogin && provider.login) || []))
    return { argv: argv.toSpliced(1, 0, ...added), env: setup.environment(env) }
  }

  /** A failure here is only reported, so that the run keeps its exit code. */
  close(): void {
    try {
      this.state?.close()
    } catch (error) {
      printNotice([`${this.recipe.title}'s files were not put away. ${error instanceof Error ? error.message : error}`])
    }
  }

  /** A key in the config comes first. Only without one does the agent get its login. */
  private routeTo(provider: ProviderRecipe): ModelRoute {
    const { recipe } = this
    const { models = {}, apis } = this.gateway
    const { api, login } = provider
    const isProviderOf = (known: string, entry: string): boolean => [entry, models[entry]?.known_as].includes(known)
    // OpenRouter speaks OpenAI's protocol, but an agent that knows it calls it by other names of models.
    const isForAnother = (entry: string): boolean =>
      recipe.providers.some((other) => other.api !== api && isProviderOf(other.api, entry))
    const found = providerFor(api, models)
    const name = found !== undefined && isForAnother(found) ? undefined : found
    if (name !== undefined && models[name]?.has_key) return { provider, path: `/models/${name}`, usesLogin: false }
    if (name === undefined && Object.hasOwn(apis, api)) return { provider, path: `/api/${api}`, usesLogin: false }
    const subscription = login && subscriptionOf(recipe, login)
    const chosen = subscription && Object.hasOwn(models, subscription.provider) ? subscription.provider : name
    // A provider that only speaks the same protocol, such as a local server of models, must not be sent the login.
    const takesLogin = chosen === undefined || chosen === subscription?.provider || isProviderOf(api, chosen)
    const usesLogin = takesLogin && login !== undefined && hasLogin(recipe, login)
    return { provider, path: chosen && `/models/${chosen}`, usesLogin }
  }
}

/** A run that was killed has left its files, which may hold a copy of a login. */
function removeFilesOfDeadRuns(): void {
  for (const { name } of entriesOf(runsDirectory())) {
    if (!isRunning(Number(name))) removeRunFiles(join(runsDirectory(), name))
  }
}
