import { dirname } from 'node:path'
import { type Config, configSchema, storeIssues } from './config.js'
import { extractEngineCredentials } from './engines.js'
import { describeIssues } from './issues.js'
import { fillVariables, withoutSecrets } from './secrets.js'
import { siteIssues } from './sections/sites.js'
import { certificateIssues } from './sections/tls.js'
import { ConfigError, ConfigSource, type Environment } from './source.js'

/** Throws a `ConfigError` that names every problem by file and line. */
export function loadConfig(file: string, env: Environment = process.env): Config {
  return parseConfig(new ConfigSource(file, env))
}

export function parseConfig(source: ConfigSource): Config {
  const { data, secrets, problems } = fillVariables(source, (key) => key in configSchema.shape)
  if (problems.length > 0) throw new ConfigError(problems.join('\n'))
  const parsed = configSchema.safeParse(data)
  const issues = parsed.success
    ? [siteIssues, certificateIssues, storeIssues].flatMap((check) => check(parsed.data, dirname(source.file)))
    : describeIssues(parsed.error.issues)
  if (!parsed.success || issues.length > 0) {
    const lines = issues.map(({ path, message }) => source.at(path, message))
    throw new ConfigError(withoutSecrets(lines.join('\n'), secrets))
  }
  const { file, hash } = source
  const engines = extractEngineCredentials(parsed.data, secrets)
  const places = { file, directory: dirname(file), state: source.stateDir(), secretFile: source.fileOf('secret') }
  return { ...parsed.data, ...places, inputs: { text: source.text, files: source.filesRead }, hash, secrets, engines }
}
