// Tells which of a host's servers the gateway has taken over, and which the host must keep for now.
import { NEEDS_LOGIN, NOT_STARTED } from './classes.js'
import type { ImportedServer } from './render.js'

/** A server that was not tried is trusted to work, unless it is a hosted one without credentials of its own. */
export function isTakenOver({ tools, launch }: ImportedServer): boolean {
  if (typeof tools !== 'string') return true
  return tools === NOT_STARTED && (launch.url === undefined || launch.headers !== undefined)
}

/** `entryFor` gives the host's entry that reaches a server through the gateway. */
export function leftAloneLines(servers: ImportedServer[], entryFor: (server: string) => object): string[] {
  const lines = servers
    .filter((server) => !isTakenOver(server))
    .flatMap(({ name, tools }) => {
      const next = tools === NEEDS_LOGIN ? `Run \`metegate login ${name}\`.` : '`metegate check --tools` tries it.'
      return [`  ${name}: ${tools}. ${next} Once it works, its entry is:`, `    ${JSON.stringify(entryFor(name))}`]
    })
  return lines.length === 0
    ? []
    : ['', 'Leave these in the host as they are, until the gateway can use them:', ...lines]
}
