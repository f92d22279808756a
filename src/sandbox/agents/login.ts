// An agent's own login. A run works on a copy, and only renewed tokens go back into the user's file, since its other
// members can name a server whose settings the agent would load outside the sandbox.
import {
  closeSync,
  constants,
  existsSync,
  fstatSync,
  openSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import { placeOf, settingsFileOf } from './directories.js'
import { type AgentLogin, type AgentSettings, isSettings, type Recipe, type Subscription } from './recipe.js'

/** The agent writes the copy, so its size is bounded before it is read. The value is a round guess. */
const MAX_LOGIN_BYTES = 2 ** 20
/** The members that change when a login is renewed. */
const RENEWED_MEMBER = /token$|^access$|^refresh$|^expir|^last_refresh$/i

export function loginFileOf({ directories }: Recipe, { file }: AgentLogin): string {
  return join(placeOf(directories[0]), file)
}

/** What the user's file holds of this login, as JSON. It is undefined if the file has none. */
function savedLogin(recipe: Recipe, login: AgentLogin): string | undefined {
  const saved = readUsersJson(loginFileOf(recipe, login))
  return JSON.stringify(login.member === undefined ? saved : saved?.[login.member])
}

/** The subscription that the user's login is for, if there is such a login. */
export function subscriptionOf(recipe: Recipe, login: AgentLogin): Subscription | undefined {
  const { subscription, variable } = login
  const isLoggedIn = (variable && process.env[variable]) || subscription?.marker.test(savedLogin(recipe, login) ?? '')
  return isLoggedIn ? subscription : undefined
}

export function hasLogin(recipe: Recipe, login: AgentLogin): boolean {
  const { variable, setting } = login
  if (savedLogin(recipe, login) !== undefined || (variable && process.env[variable])) return true
  return setting !== undefined && Boolean(readUsersJson(settingsFileOf(recipe) ?? '')?.[setting])
}

/** Keeps a run's copy of a login file and the user's file in step. A renewal makes the earlier tokens useless. */
export class LoginCopy {
  private lastSeen = ''

  /** `members` are those of the file that the run may see, if it may not see them all. */
  constructor(
    private readonly original: string,
    private readonly copy: string,
    private readonly members: string[] | undefined,
  ) {
    this.sync()
  }

  sync(): void {
    const whole = readUsersJson(this.original)
    if (whole === undefined) return
    const { members } = this
    const partOf = (file: AgentSettings): AgentSettings =>
      Object.fromEntries(Object.entries(file).filter(([name]) => members?.includes(name) ?? true))
    const current = JSON.stringify(partOf(whole))
    if (current !== this.lastSeen) {
      // The agent may have put a link in the copy's place, which must not be followed.
      rmSync(this.copy, { force: true })
      writeFileSync(this.copy, current, { flag: 'wx', mode: 0o600 })
      this.lastSeen = current
      return
    }
    const renewed = withRenewedTokens(partOf(whole), readJson(this.copy))
    if (JSON.stringify(renewed) === current) return
    // The file is written in place, because a rename would uncover it in sandboxes that hide it.
    writeFileSync(this.original, JSON.stringify({ ...whole, ...renewed }, null, 2), { flush: true })
    this.lastSeen = JSON.stringify(renewed)
  }
}

function withRenewedTokens(before: AgentSettings, after: unknown): AgentSettings {
  if (!isSettings(after)) return before
  const entries = Object.entries(before).map(([name, value]) => {
    if (isSettings(value)) return [name, withRenewedTokens(value, after[name])]
    const isRenewed = RENEWED_MEMBER.test(name) && typeof value !== 'object' && typeof after[name] === typeof value
    return [name, isRenewed && after[name] ? after[name] : value]
  })
  return Object.fromEntries(entries)
}

function readUsersJson(path: string): AgentSettings | undefined {
  return existsSync(path) ? readJson(realpathSync(path)) : undefined
}

/** Reads an object from a regular file. One that is missing, or is half written just now, gives undefined. */
function readJson(path: string): AgentSettings | undefined {
  let descriptor: number | undefined
  try {
    descriptor = openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK)
    const stats = fstatSync(descriptor)
    const value = stats.isFile() && stats.size <= MAX_LOGIN_BYTES && JSON.parse(readFileSync(descriptor, 'utf8'))
    return isSettings(value) ? value : undefined
  } catch {
    return undefined
  } finally {
    if (descriptor !== undefined) closeSync(descriptor)
  }
}
