// Where MCP hosts keep their lists of servers.
import { homedir } from 'node:os'
import { join } from 'node:path'

export function projectHostFiles(project: string): string[] {
  return ['.mcp.json', '.cursor/mcp.json', '.vscode/mcp.json'].map((name) => join(project, name))
}

export function userHostFiles(): string[] {
  const home = homedir()
  const byPlatform: Partial<Record<NodeJS.Platform, string>> = {
    darwin: join(home, 'Library', 'Application Support'),
    win32: process.env.APPDATA,
  }
  const settings = byPlatform[process.platform] ?? (process.env.XDG_CONFIG_HOME || join(home, '.config'))
  return [
    join(settings, 'Claude', 'claude_desktop_config.json'),
    join(home, '.cursor', 'mcp.json'),
    join(settings, 'Code', 'User', 'mcp.json'),
  ]
}
