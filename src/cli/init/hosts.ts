import { homedir } from 'node:os'
import { join } from 'node:path'

/** Where MCP hosts keep their lists of servers: the project's files first, then the user's. */
export function hostFiles(project: string): string[] {
  const home = homedir()
  const byPlatform: Partial<Record<NodeJS.Platform, string>> = {
    darwin: join(home, 'Library', 'Application Support'),
    win32: process.env.APPDATA,
  }
  const settings = byPlatform[process.platform] ?? (process.env.XDG_CONFIG_HOME || join(home, '.config'))
  return [
    join(project, '.mcp.json'),
    join(project, '.cursor', 'mcp.json'),
    join(project, '.vscode', 'mcp.json'),
    join(settings, 'Claude', 'claude_desktop_config.json'),
    join(home, '.cursor', 'mcp.json'),
    join(settings, 'Code', 'User', 'mcp.json'),
  ]
}
