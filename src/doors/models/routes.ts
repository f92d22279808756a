// Tells from a request's method and path what it costs, and where at the provider it goes. An unknown route is refused.
import type { ModelProtocol } from '../../config/sections/models.js'
import { Refusal } from '../../grants/refusal.js'
import { MESSAGES } from './apis/anthropic.js'
import type { ModelApi } from './apis/api.js'
import { CHAT, EMBEDDINGS } from './apis/chat.js'
import { CODE_ASSIST } from './apis/code-assist.js'
import { EMBED_CONTENT, GENERATE_CONTENT } from './apis/gemini.js'
import { COMPACTION, RESPONSES } from './apis/responses.js'
import { type Provider, VERSION } from './providers.js'

/**
 * What clients put in front of a route: Azure's or OpenRouter's own start of the path, a version, and an Azure
 * deployment. The version comes twice if both the base URL and the SDK have it.
 */
const TARGET = new RegExp(`^(/openai|/api)?(${VERSION.source})*(?:/deployments/([\\w.-]+))?(/[^?]*)(\\?.*)?$`, 's')
/** No server reads such a path as another route. */
const PLAIN_PATH = /^(?!.*\.\.)(\/([\w.:@~+-]|%2F|%3A)+)+$/i
/** A Gemini route, which names its model and then its method. */
const MODEL_METHOD = /^\/models\/([^/:%]+)(:\w+)$/
/** Other fields of the query are dropped from a metered call. Google's `fields` would take the usage out of the reply. */
const HARMLESS_QUERY = /^(alt|beta|api-version)=/

/** The routes that are metered by their usage. All are POSTs. */
const METERED: Record<ModelProtocol, Map<string, ModelApi>> = {
  anthropic: new Map([['/messages', MESSAGES]]),
  openai: new Map([
    ['/chat/completions', CHAT],
    ['/embeddings', EMBEDDINGS],
    ['/responses', RESPONSES],
    ['/responses/compact', COMPACTION],
  ]),
  gemini: new Map([
    [':generateContent', GENERATE_CONTENT],
    [':streamGenerateContent', GENERATE_CONTENT],
    [':embedContent', EMBED_CONTENT],
    [':batchEmbedContents', EMBED_CONTENT],
  ]),
}

/** The routes that cost nothing, as `METHOD PATH`. */
const FREE: Record<ModelProtocol, RegExp> = {
  anthropic: /^(GET \/models(\/.*)?|POST \/messages\/count_tokens)$/,
  openai:
    /^(GET \/models(\/.*)?|POST \/(moderations|responses\/(input_tokens|[\w-]+\/cancel))|(GET|DELETE) \/responses\/[\w-]+(\/input_items)?)$/,
  gemini: /^(GET \/models(\/[^:]*)?|POST :countTokens)$/,
}

/** Code Assist's routes have a method and no path. It captures those that are metered; the others cost nothing. */
const CODE_ASSIST_TARGET =
  /^(\/v1internal:(?:(generateContent|streamGenerateContent)|countTokens|loadCodeAssist|onboardUser|listExperiments|retrieveUserQuota|fetchAdminControls|getCodeAssistGlobalUserSetting|recordCodeAssistMetrics))(\?.*)?$/s

export interface ProviderRoute {
  /** Set if the call is metered by its usage. */
  readonly api: ModelApi | undefined
  /** Set if the config states what the call costs, in dollars. A route with neither this nor `api` is free. */
  readonly statedCost: string | undefined
  /** The model, if the path names it. */
  readonly model: string | undefined
  /** Whether the path itself asks for a stream. */
  readonly isStreamed: boolean
  /** What comes before a route in the provider's paths. */
  readonly prefix: string
  readonly path: string
  readonly query: string
}

/** `target` is the path and query below the provider's name, or below its URL. */
export function routeOf(provider: Provider, method: string, target: string): ProviderRoute | Refusal {
  const { protocol, reserve } = provider.config
  const ofCodeAssist = protocol === 'gemini' ? codeAssistRoute(provider, target) : undefined
  if (ofCodeAssist !== undefined) return ofCodeAssist
  const [, mount, version, deployment, path = '', query = ''] = TARGET.exec(target) ?? []
  const isBadDeployment = deployment !== undefined && (protocol !== 'openai' || deployment.includes('..'))
  if (!PLAIN_PATH.test(path) || isBadDeployment) return noSuchRoute(provider, method, target)
  const [, modelInPath, modelMethod] = (protocol === 'gemini' && MODEL_METHOD.exec(path)) || []
  const name = modelMethod ?? path
  const api = method === 'POST' ? METERED[protocol].get(name) : undefined
  let statedCost: string | undefined
  if (api === undefined && !FREE[protocol].test(`${method} ${name}`)) {
    const stated = [...reserve].find(([key]) => /^[/:]/.test(key) && `${name}/`.startsWith(`${key}/`))?.[1]
    if (stated === undefined)
      return method === 'POST' ? unmetered(provider, name) : noSuchRoute(provider, method, target)
    statedCost = method === 'GET' || method === 'DELETE' ? undefined : stated
  }
  return {
    api,
    statedCost,
    model: deployment ?? modelInPath,
    isStreamed: modelMethod === ':streamGenerateContent',
    prefix: prefixOf(provider, { mount, version, deployment, query }),
    path,
    query: api === undefined ? query : harmlessPartOf(query),
  }
}

function codeAssistRoute({ base }: Provider, target: string): ProviderRoute | undefined {
  const [, path, metered, query = ''] = CODE_ASSIST_TARGET.exec(target) ?? []
  if (path === undefined) return undefined
  const api = metered === undefined ? undefined : CODE_ASSIST
  const isStreamed = metered === 'streamGenerateContent'
  return { api, statedCost: undefined, model: undefined, isStreamed, prefix: base, path, query: harmlessPartOf(query) }
}

interface Prefix {
  mount: string | undefined
  version: string | undefined
  deployment: string | undefined
  query: string
}

function prefixOf({ base, version: usualVersion, isAzure }: Provider, asked: Prefix): string {
  const { mount = isAzure && base === '' ? '/openai' : '', deployment } = asked
  const start = base.endsWith(mount) || usualVersion === undefined ? base : base + mount
  if (deployment !== undefined) return `${start}/deployments/${deployment}`
  // Azure's older routes have their version in the query.
  const isVersioned =
    usualVersion === undefined || (asked.version === undefined && /[?&]api-version=\d/.test(asked.query))
  return isVersioned ? start : start + (asked.version ?? usualVersion)
}

function harmlessPartOf(query: string): string {
  if (query === '') return query
  const kept = query
    .slice(1)
    .split('&')
    .filter((field) => HARMLESS_QUERY.test(field))
  return kept.length === 0 ? '' : `?${kept.join('&')}`
}

function unmetered({ name }: Provider, route: string): Refusal {
  const key = /^(:\w+|\/messages\/\w+|\/[^/]+)/.exec(route)?.[0].slice(0, 80)
  const cure = `add \`reserve: { "${key}": 1.00 }\` under \`models.${name}\`, with the dollars to charge for each call`
  return new Refusal('invalid_cost', `The cost of the route ${key} has no bound. To allow it, ${cure}.`)
}

function noSuchRoute({ name, config }: Provider, method: string, target: string): Refusal {
  const path = target.slice(0, 200).replace(/\?.*/s, '')
  return new Refusal(
    'not_found',
    `The provider "${name}" speaks ${config.protocol}, and has no route ${method} ${path}.`,
  )
}
