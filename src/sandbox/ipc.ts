// What the launcher and the supervisor share. The supervisor is a program, so the launcher cannot import from it.
import { constants } from 'node:os'

/** A request for a socket in the sandbox's network. The reply is its `id`, with the socket if one was opened. */
export type SocketRequest = { kind: 'listen'; address: string; port: number } | { kind: 'connect'; port: number }

export type SupervisorCommand =
  | (SocketRequest & { id: number })
  | { kind: 'resolve' }
  | { kind: 'note_grant'; grant: SandboxGrant }
  | { kind: 'start'; argv: string[]; env: NodeJS.ProcessEnv }
  | { kind: 'signal'; signal: NodeJS.Signals }

/** The gateway port as a sandbox reaches it, and the token of the sandbox's grant. */
export interface SandboxGrant {
  url: string
  token: string
}

/** A sandbox has its `SandboxGrant` in this file too, because MCP hosts start their servers with few variables. */
export const GRANT_FILE = '/run/metegate-grant.json'

/** The signals that are passed on for the agent to handle. */
export const SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGUSR1', 'SIGUSR2']

/** Returns an exit code as a shell reports it: 128 plus the signal's number, if a signal ended the process. */
export function exitCodeOf(code: number | null, signal: NodeJS.Signals | null): number {
  return signal === null ? (code ?? 1) : 128 + constants.signals[signal]
}
