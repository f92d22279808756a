import { readFileSync } from 'node:fs'
import { ConfigSource } from '../config/source.js'
import { findRuntimeInfo } from '../store/admin/runtime-info.js'

/** The config with its gateway's variables: that may have been started from a shell with other secrets, or another PATH. */
export function asGatewaySees(source: ConfigSource): ConfigSource {
  try {
    const pairs = readFileSync(`/proc/${findRuntimeInfo(source.stateDir())?.pid}/environ`, 'utf8').split('\0')
    const env = Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s, 2)))
    return new ConfigSource(source.file, { ...source.env, ...env }, source.text)
  } catch {
    // No gateway is running, or this system does not show its environment.
    return source
  }
}
