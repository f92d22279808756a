// The coding agents that `run` sets up by itself. `npm run test:agents` runs each of them.
import { basename } from 'node:path'
import type { ProviderRecipe, Recipe, Subscription } from './recipe.js'

/** With a login in `Authorization`, the grant's token travels in this header. */
const TOKEN_HEADER = 'Metegate-Token'

const CHATGPT: Subscription = {
  marker: /"refresh(_token)?":\s*"/,
  provider: 'chatgpt',
  entry: '{ protocol: openai, url: "https://chatgpt.com/backend-api/codex" }',
  renewedAt: ['https://auth.openai.com/oauth/token'],
  accountAt: ['accounts/check', 'settings/user'].map((path) => `https://chatgpt.com/backend-api/wham/${path}`),
}

/**
 * Claude Code takes one `--settings`. Its `env` outranks that of the settings files, which outranks the run's variables.
 * The gateway's MCP entries outrank the project's of the same names, about which it would still ask in every run.
 */
function claudeSettings(env: Record<string, string>): string[] {
  return [`--settings={"enabledMcpjsonServers":{names},"env":${JSON.stringify(env)}}`]
}

const CLAUDE: Recipe = {
  title: 'Claude Code',
  directories: [
    {
      path: '.claude',
      movedBy: ['CLAUDE_CONFIG_DIR', ''],
      shown:
        /^((settings|keybindings)\.json|agents|commands|hooks|local|output-styles|plugins|rules|scripts|skills|themes|.*\.(md|sh|py|[cm]?[jt]s))$/,
      kept: ['projects/', 'file-history/', 'plans/', 'tasks/', 'todos/', 'history.jsonl'],
    },
  ],
  settingsFile: { name: '.claude.json', inHome: true },
  projectSettings: ['settings.json', 'settings.local.json', 'hooks', 'agents', 'commands', 'skills'].map(
    (name) => `.claude/${name}`,
  ),
  defaults: {
    env: {
      ANTHROPIC_DEFAULT_FABLE_MODEL: 'claude-fable-5-1',
      ANTHROPIC_DEFAULT_OPUS_MODEL: 'claude-opus-5-5',
      ANTHROPIC_DEFAULT_SONNET_MODEL: 'claude-sonnet-5-5',
      ANTHROPIC_DEFAULT_HAIKU_MODEL: 'claude-haiku-5-5',
    },
  },
  always: {
    env: {
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
      CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: '1',
      ENABLE_CLAUDEAI_MCP_SERVERS: 'false',
    },
    args: ['--mcp-config={"mcpServers":{servers}}'],
  },
  confined: {
    env: { CLAUDE_CONFIG_DIR: '{directory}', IS_SANDBOX: '1' },
    settings: { hasCompletedOnboarding: true, projects: { '{project}': { hasTrustDialogAccepted: true } } },
  },
  providers: [
    {
      api: 'anthropic',
      withoutRoute: { args: claudeSettings({}) },
      withKey: {
        env: {
          ANTHROPIC_BASE_URL: '{route}',
          ANTHROPIC_AUTH_TOKEN: '{token}',
          // A settings file may replace ANTHROPIC_AUTH_TOKEN, and the token cannot be among the arguments.
          ANTHROPIC_CUSTOM_HEADERS: `${TOKEN_HEADER}: {token}`,
          // It asks the user before it uses this one.
          ANTHROPIC_API_KEY: null,
        },
        args: claudeSettings({ ANTHROPIC_BASE_URL: '{route}', ANTHROPIC_API_KEY: '' }),
        settings: { primaryApiKey: null },
      },
      login: {
        file: '.credentials.json',
        member: 'claudeAiOauth',
        variable: 'CLAUDE_CODE_OAUTH_TOKEN',
        setting: 'primaryApiKey',
        subscription: {
          marker: /"accessToken"/,
          provider: 'anthropic',
          entry: '{}',
          renewedAt: ['https://platform.claude.com/v1/oauth/token'],
        },
      },
      withLogin: {
        env: {
          ANTHROPIC_BASE_URL: '{route}',
          ANTHROPIC_CUSTOM_HEADERS: `${TOKEN_HEADER}: {token}`,
          ANTHROPIC_AUTH_TOKEN: null,
          ANTHROPIC_API_KEY: null,
        },
        args: claudeSettings({ ANTHROPIC_BASE_URL: '{route}', ANTHROPIC_API_KEY: '', ANTHROPIC_AUTH_TOKEN: '' }),
      },
    },
  ],
  // Any user of the machine can read a command's arguments, so the agent fills in the token itself.
  servers: { entry: { type: 'http', url: '{url}', headers: { Authorization: 'Bearer ${METEGATE_TOKEN}' } } },
}

const CODEX_PROVIDER = { name: 'Metegate', base_url: '{route}/v1', wire_api: 'responses' }

const CODEX: Recipe = {
  title: 'Codex',
  directories: [
    {
      path: '.codex',
      movedBy: ['CODEX_HOME', ''],
      shown: /^(hooks(\.json)?|agents|packages|prompts|rules|skills|.*\.(toml|md|sh|py))$/,
      kept: ['sessions/', 'archived_sessions/', 'databases/', 'history.jsonl', 'session_index.jsonl'],
    },
  ],
  settingsFile: { name: 'config.toml', inProject: '.codex/config.toml', flag: '-c' },
  projectSettings: ['config.toml', 'hooks.json', 'hooks', 'rules', 'agents'].map((name) => `.codex/${name}`),
  // Its first turn would go ahead without the tools of a server that the gateway is still starting.
  defaults: { settings: { model: 'gpt-6.1-sol', mcp_optional_startup_grace_ms: 15_000 } },
  always: {
    settings: {
      analytics: { enabled: false },
      feedback: { enabled: false },
      check_for_update_on_startup: false,
      // A search by the provider has no bound on its cost, and a daemon would outlast the run's token.
      web_search: 'disabled',
      features: { apps: false, plugins: false, image_generation: false, daemon_auto_start: false },
    },
  },
  confined: {
    env: { CODEX_SQLITE_HOME: '{directory}/databases' },
    // Its own sandbox, inside ours, would keep commands from the gateway, from localhost and from committing.
    settings: {
      sandbox_mode: 'danger-full-access',
      cli_auth_credentials_store: 'file',
      projects: { '{project}': { trust_level: 'trusted' } },
    },
  },
  providers: [
    {
      api: 'openai',
      withKey: {
        env: { CODEX_API_KEY: '{token}' },
        settings: {
          model_provider: 'metegate',
          model_providers: { metegate: { ...CODEX_PROVIDER, env_key: 'METEGATE_TOKEN' } },
        },
      },
      login: { file: 'auth.json', subscription: CHATGPT },
      withLogin: {
        env: { OPENAI_API_KEY: null },
        settings: {
          model_provider: 'metegate',
          model_providers: {
            metegate: {
              ...CODEX_PROVIDER,
              requires_openai_auth: true,
              env_http_headers: { [TOKEN_HEADER]: 'METEGATE_TOKEN' },
            },
          },
        },
      },
    },
  ],
  servers: {
    setting: 'mcp_servers',
    // The gateway decides which calls need a person.
    entry: { url: '{url}', bearer_token_env_var: 'METEGATE_TOKEN', default_tools_approval_mode: 'approve' },
    commandEntry: {
      command: '{node}',
      args: ['{metegate}', 'mcp', '{name}'],
      env_vars: ['METEGATE_URL', 'METEGATE_TOKEN'],
      default_tools_approval_mode: 'approve',
    },
    kept: ['enabled', 'enabled_tools', 'disabled_tools', 'tools', 'tool_timeout_sec'],
  },
}

const GEMINI: Recipe = {
  title: 'Gemini CLI',
  directories: [
    {
      path: '.gemini',
      movedBy: ['GEMINI_CLI_HOME', '.gemini'],
      shown:
        /^((settings|keybindings|state|google_accounts)\.json|agents|commands|extensions|hooks|policies|skills|.*\.(md|sh|py))$/,
      kept: ['tmp/', 'history/'],
    },
  ],
  settingsFile: { name: 'settings.json' },
  projectSettings: ['settings.json', '.env', 'hooks', 'agents', 'commands', 'policies', 'sandbox.Dockerfile'].map(
    (name) => `.gemini/${name}`,
  ),
  always: {
    env: { GEMINI_TELEMETRY_ENABLED: 'false' },
    settings: {
      privacy: { usageStatisticsEnabled: false },
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
    },
  },
  confined: { env: { GEMINI_CLI_TRUST_WORKSPACE: 'true', GEMINI_SANDBOX: 'false' } },
  providers: [
    {
      api: 'gemini',
      withKey: {
        env: { GOOGLE_GEMINI_BASE_URL: '{route}', GEMINI_API_KEY: '{token}' },
        settings: { security: { auth: { selectedType: 'gemini-api-key' } } },
      },
      login: {
        file: 'oauth_creds.json',
        variable: 'GOOGLE_CLOUD_ACCESS_TOKEN',
        subscription: {
          marker: /"refresh_token"/,
          provider: 'code-assist',
          entry: '{ protocol: gemini, url: "https://cloudcode-pa.googleapis.com" }',
          renewedAt: ['https://oauth2.googleapis.com/token', 'https://oauth2.googleapis.com/tokeninfo'],
          accountAt: ['https://www.googleapis.com/oauth2/v2/userinfo'],
        },
      },
      withLogin: {
        env: {
          CODE_ASSIST_ENDPOINT: '{route}',
          GEMINI_CLI_CUSTOM_HEADERS: `${TOKEN_HEADER}: {token}`,
          GOOGLE_GENAI_USE_GCA: 'true',
          GEMINI_API_KEY: null,
        },
        settings: { security: { auth: { selectedType: 'oauth-personal' } } },
      },
    },
  ],
  servers: {
    setting: 'mcpServers',
    entry: { httpUrl: '{url}', headers: { Authorization: 'Bearer {token}' } },
    kept: ['includeTools', 'excludeTools', 'trust', 'timeout'],
  },
}

/** `id` is opencode's name for the provider. */
function opencodeProvider(api: string, id: string, version: string, keyVariable: string): ProviderRecipe {
  const baseURL = `{route}/${version}`
  return {
    api,
    withKey: { settings: { provider: { [id]: { options: { baseURL, apiKey: '{token}' } } } } },
    // It would offer the models of any provider whose variable is set.
    withoutRoute: { env: { [keyVariable]: null } },
    login: { file: 'auth.json', member: id, subscription: api === 'openai' ? CHATGPT : undefined },
    withLogin: {
      env: { [keyVariable]: null },
      settings: { provider: { [id]: { options: { baseURL, headers: { [TOKEN_HEADER]: '{token}' } } } } },
    },
  }
}

const OPENCODE: Recipe = {
  title: 'opencode',
  directories: [
    {
      path: '.local/share/opencode',
      movedBy: ['XDG_DATA_HOME', 'opencode'],
      kept: ['databases/', 'snapshot/', 'storage/', 'tool-output/'],
    },
    { path: '.config/opencode', movedBy: ['XDG_CONFIG_HOME', 'opencode'], shown: /./ },
    { path: '.local/state/opencode', movedBy: ['XDG_STATE_HOME', 'opencode'], shown: /^(kv|model)\.json$/ },
    { path: '.cache/opencode', movedBy: ['XDG_CACHE_HOME', 'opencode'] },
  ],
  settingsVariable: 'OPENCODE_CONFIG_CONTENT',
  projectSettings: [
    ...['opencode.json', 'opencode.jsonc'].flatMap((name) => [name, `.opencode/${name}`]),
    ...['plugin', 'tool', 'command', 'agent'].flatMap((name) => [`.opencode/${name}`, `.opencode/${name}s`]),
  ],
  always: {
    env: { OPENCODE_DISABLE_AUTOUPDATE: '1', OPENCODE_DISABLE_MODELS_FETCH: '1', OPENCODE_DISABLE_LSP_DOWNLOAD: '1' },
    // Its makers' own provider is on by default, and is not in the gateway's config.
    settings: { share: 'disabled', disabled_providers: ['opencode'] },
  },
  confined: { env: { OPENCODE_DB: '{directory}/databases/opencode.db' } },
  providers: [
    opencodeProvider('anthropic', 'anthropic', 'v1', 'ANTHROPIC_API_KEY'),
    opencodeProvider('openai', 'openai', 'v1', 'OPENAI_API_KEY'),
    opencodeProvider('gemini', 'google', 'v1beta', 'GOOGLE_GENERATIVE_AI_API_KEY'),
    opencodeProvider('openrouter', 'openrouter', 'v1', 'OPENROUTER_API_KEY'),
  ],
  servers: {
    setting: 'mcp',
    entry: { type: 'remote', url: '{url}', oauth: false, headers: { Authorization: 'Bearer {token}' } },
  },
}

export const RECIPES: ReadonlyMap<string, Recipe> = new Map([
  ['claude', CLAUDE],
  ['codex', CODEX],
  ['gemini', GEMINI],
  ['opencode', OPENCODE],
])

export function recipeFor([program = '']: string[]): Recipe | undefined {
  return RECIPES.get(basename(program).replace(/\.(exe|js)$/, ''))
}
