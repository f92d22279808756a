// A profile's `sandbox` holds what `--read`, `--write` and `--env` give.
import { homedir } from 'node:os'
import { dirname, resolve } from 'node:path'
import { fillVariables } from '../../config/secrets.js'
import type { ConfigSource } from '../../config/source.js'

type Openings = Partial<Record<'read' | 'write' | 'env', string[]>>

/**
 * Adds the profile's lists to those of the command line. They are read from the config on this machine, so that a
 * gateway elsewhere cannot open this machine's files.
 */
export function withProfileOptions(source: ConfigSource | undefined, profile: string, given: Openings): Openings {
  if (source === undefined || !source.text.includes('sandbox')) return given
  const { profiles } = Object(fillVariables(source).data)
  const listed = (key: keyof Openings): string[] => [profiles?.[profile]?.sandbox?.[key] ?? []].flat().map(String)
  const pathOf = (text: string): string => resolve(dirname(source.file), text.replace(/^~(?=\/|$)/, homedir()))
  return {
    read: [...listed('read').map(pathOf), ...(given.read ?? [])],
    write: [...listed('write').map(pathOf), ...(given.write ?? [])],
    env: [...listed('env'), ...(given.env ?? [])],
  }
}
