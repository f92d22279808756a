// Places on the user's machine from which programs are started outside the sandbox.
import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { delimiter, isAbsolute, join, resolve } from 'node:path'
import { isWithin } from './mounts.js'

/**
 * Splits PATH into the project's own directories and the rest. npm and virtual environments put the project's first,
 * and there an agent could leave a program named `bwrap` or `node`, to be run outside its sandbox.
 */
export function searchPath(): { trusted: string[]; inProject: string[] } {
  const all = (process.env.PATH ?? '').split(delimiter)
  const cwd = process.cwd()
  const isInProject = (directory: string): boolean =>
    !isAbsolute(directory) || directory.includes('node_modules') || (cwd !== '/' && isWithin(resolve(directory), cwd))
  return { trusted: all.filter((directory) => !isInProject(directory)), inProject: all.filter(isInProject) }
}

/** Finds a program on PATH, passing over the directories that an agent could have written. */
export function findTrustedProgram(name: string): string | undefined {
  const { trusted } = searchPath()
  return trusted.map((directory) => join(directory, name)).find((path) => existsSync(path))
}

/** The files in which MCP hosts list the servers of one project. */
export function projectHostFiles(project: string): string[] {
  return ['.mcp.json', '.cursor/mcp.json', '.vscode/mcp.json'].map((name) => join(project, name))
}

/** The files in which Claude Desktop, Cursor and VS Code list the servers for all of the user's projects. */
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
