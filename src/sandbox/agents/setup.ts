// Fills a recipe in for one run.
import type { Environment } from '../../config/source.js'
import { placeOf } from './directories.js'
import { type AgentSettings, isSettings, type ProviderRecipe, type Recipe, type Setup } from './recipe.js'

/** How the agent reaches one of its providers in this run. */
export interface ModelRoute {
  provider: ProviderRecipe
  /** The provider's path on the gateway port. It is undefined if the config has no such provider. */
  path: string | undefined
  usesLogin: boolean
}

export interface RunFacts {
  /** The gateway port, as the agent reaches it. */
  origin: string
  token: string
  /** The working directory, and the top of its repository. */
  projects: string[]
  servers: string[]
  /** The file that starts Metegate's command. */
  metegate: string
  /** What the user's own settings file holds, and what the project's hold. */
  usersSettings: AgentSettings
  projectsSettings: AgentSettings[]
  routes: ModelRoute[]
  isConfined: boolean
}

/** A recipe with every placeholder filled in. */
export class AgentSetup {
  private readonly parts: Setup[]
  private readonly servers: Record<string, AgentSettings>

  constructor(
    private readonly recipe: Recipe,
    private readonly facts: RunFacts,
  ) {
    const { origin, token, projects, routes } = facts
    this.servers = Object.fromEntries(facts.servers.map((name) => [name, this.serverEntry(name)]))
    const values = {
      token,
      directory: placeOf(recipe.directories[0]),
      servers: JSON.stringify(this.servers),
      names: JSON.stringify(facts.servers),
    }
    this.parts = [
      fill(recipe.always, values),
      ...(facts.isConfined ? projects.map((project) => fill(recipe.confined, { ...values, project })) : []),
      ...routes.flatMap(({ provider, path, usesLogin }) => {
        if (path === undefined) return fill(provider.withoutRoute ?? {}, values)
        const setup = usesLogin ? provider.withLogin : provider.withKey
        return setup === undefined ? [] : fill(setup, { ...values, route: origin + path })
      }),
    ]
  }

  /** The user's settings with the run's over them. An entry for a server replaces the user's entry of that name. */
  settingsOver(users: AgentSettings): AgentSettings {
    const merged = this.parts.reduce<AgentSettings>((all, { settings = {} }) => merge(all, settings), {
      ...this.recipe.defaults?.settings,
      ...users,
    })
    const { setting, kept = [] } = this.recipe.servers
    if (setting === undefined) return merged
    const listed: AgentSettings = { ...Object(merged[setting]) }
    for (const [name, entry] of Object.entries(this.servers)) {
      const stillApplying = Object.entries(Object(listed[name])).filter(([member]) => kept.includes(member))
      listed[name] = { ...Object.fromEntries(stillApplying), ...entry }
    }
    return { ...merged, [setting]: listed }
  }

  environment(base: Environment): Environment {
    const env: Record<string, string | null | undefined> = Object.assign(
      {},
      this.recipe.defaults?.env,
      base,
      ...this.parts.map(({ env }) => env),
    )
    for (const { provider, usesLogin } of this.facts.routes) {
      const variable = provider.login?.variable
      if (variable !== undefined) env[variable] = usesLogin ? process.env[variable] : null
    }
    const { settingsVariable } = this.recipe
    if (settingsVariable)
      env[settingsVariable] = JSON.stringify(this.settingsOver(JSON.parse(base[settingsVariable] || '{}')))
    return Object.fromEntries(
      Object.entries(env).flatMap(([name, value]) => (typeof value === 'string' ? [[name, value]] : [])),
    )
  }

  get args(): string[] {
    return this.parts.flatMap((part) => part.args ?? [])
  }

  /** The settings as arguments. A default is left out if any of the agent's files has that setting. */
  get settingsArgs(): string[] {
    const { settingsFile, defaults } = this.recipe
    const flag = settingsFile?.flag
    const isChosen = (key: string): boolean =>
      key in (defaults?.settings ?? {}) && this.files.some((file) => key in file)
    const settings = Object.entries(this.settingsOver({})).filter(([key]) => !isChosen(key))
    return flag === undefined ? [] : settings.flatMap(([key, value]) => [flag, `${key}=${inlineToml(value)}`])
  }

  private get files(): AgentSettings[] {
    return [this.facts.usersSettings, ...this.facts.projectsSettings]
  }

  private serverEntry(name: string): AgentSettings {
    const { entry, commandEntry, setting = '' } = this.recipe.servers
    const { origin, token, metegate } = this.facts
    const hasCommand = this.files.some((file) => 'command' in Object(Object(file[setting])[name]))
    const values = { name, token, url: `${origin}/mcp/${name}`, node: process.execPath, metegate }
    return fill((hasCommand && commandEntry) || entry, values)
  }
}

/** Replaces each `{name}` in the keys and texts of a value. */
function fill<T>(template: T, values: Record<string, string>): T {
  const escaped = (placeholder: string, name: string): string =>
    JSON.stringify(values[name] ?? placeholder).slice(1, -1)
  return JSON.parse(JSON.stringify(template).replace(/\{([a-z]+)\}/g, escaped))
}

/** Applies a JSON merge patch (RFC 7396). */
function merge(target: AgentSettings, patch: AgentSettings): AgentSettings {
  const merged = { ...target }
  for (const [key, value] of Object.entries(patch)) {
    const existing = merged[key]
    if (value === null) delete merged[key]
    else merged[key] = isSettings(value) ? merge(isSettings(existing) ? existing : {}, value) : value
  }
  return merged
}

function inlineToml(value: unknown): string {
  if (!isSettings(value)) return JSON.stringify(value)
  const members = Object.entries(value).map(([key, item]) => `${JSON.stringify(key)}=${inlineToml(item)}`)
  return `{${members.join(',')}}`
}
