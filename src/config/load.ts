import { dirname } from 'node:path'
import { type Config, configSchema, storeIssues } from './config.js'
import { extractEngineCredentials } from './engines.js'
import { describeIssues, type Issue } from './issues.js'
import { URL_CREDENTIALS } from './secret-forms.js'
import { fillVariables, withoutSecrets } from './secrets.js'
import { siteIssues } from './sections/sites.js'
import { certificateIssues } from './sections/tls.js'
import { toolIssues } from './sections/tools.js'
import { proxySettings } from './sections/upstream-proxy.js'
import { ConfigError, ConfigSource, type Environment } from './source.js'

/** Throws a `ConfigError` that names every problem by file and line. */
export function loadConfig(file: string, env: Environment = process.env): Config {
  return parseConfig(new ConfigSource(file, env))
}

export function parseConfig(source: ConfigSource): Config {
  const { data, secrets, problems } = fillVariables(source, (key) => key in configSchema.shape)
  if (problems.length > 0) throw new ConfigError(problems.join('\n'))
  const parsed = configSchema.safeParse(data)
  const errorFor = (issues: Issue[]): ConfigError =>
    new ConfigError(withoutSecrets(issues.map(({ path, message }) => source.at(path, message)).join('\n'), secrets))
  if (!parsed.success) throw errorFor(describeIssues(parsed.error.issues))
  const { file, hash } = source
  const { proxies, issues } = proxySettings(parsed.data, dirname(file), source.env)
  issues.push(
    ...[siteIssues, certificateIssues, storeIssues, toolIssues].flatMap((check) => check(parsed.data, dirname(file))),
  )
  if (issues.length > 0) throw errorFor(issues)
  // A proxy's password may have come from the environment, where `fillVariables` has not seen it.
  for (const url of [proxies.http, proxies.https]) secrets.values.push(...(URL_CREDENTIALS.exec(url ?? '') ?? []))
  const engines = extractEngineCredentials(parsed.data, secrets)
  const places = { file, directory: dirname(file), state: source.stateDir(), secretFile: source.fileOf('secret') }
  const inputs = { text: source.text, files: source.filesRead }
  return { ...parsed.data, ...places, inputs, hash, secrets, engines, proxies }
}
