// What the launcher and the supervisor share.
import { constants } from 'node:os'

export type SupervisorCommand =
  | { kind: 'listen'; port: number }
  | { kind: 'start'; argv: string[]; env: NodeJS.ProcessEnv }
  | { kind: 'signal'; signal: NodeJS.Signals }

/** These are the agent's to handle. */
export const SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGUSR1', 'SIGUSR2']

/** As a shell reports it. */
export function exitCodeOf(code: number | null, signal: NodeJS.Signals | null): number {
  return signal === null ? (code ?? 1) : 128 + constants.signals[signal]
}
