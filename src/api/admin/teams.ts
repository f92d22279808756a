// Applies a team's limit to the admin API. Each route says how, in its `teams` field.
import { LRUCache } from 'lru-cache'
import { rolesOn, Team } from '../../auth/team.js'
import type { User } from '../../auth/users.js'
import type { Config } from '../../config/config.js'
import type { SiteConfig } from '../../config/sections/sites.js'
import type { ServicesWith } from '../../gate/open.js'
import { Refusal } from '../../grants/refusal.js'
import type { Entry } from '../../ledger/entry.js'
import { type Search, searchLedger } from '../../store/ledger/search.js'
import type { Store } from '../../store/store.js'
import { GRANTS } from '../../store/tables.js'
import type { AdminCaller, Route } from '../framework/route.js'

/** How many grants' profiles one search remembers. The value is a round guess. */
const MAX_PROFILES_REMEMBERED = 10_000

/**
 * Decides whether a user's team may call a route. Another team's grant or approval gets the answer that a missing one
 * gets. On a route of one grant or approval, the caller has only the roles and groups that hold for its profile.
 */
export async function admitTeam(
  services: ServicesWith<'approvals'>,
  user: User,
  { teams, roles = [] }: Route,
  id: string,
): Promise<AdminCaller | Refusal> {
  const team = new Team(user, roles)
  if (teams === 'grant' || teams === 'approval') {
    const subject = await (teams === 'grant' ? services.store.peek(GRANTS.key(id)) : services.approvals.find(id))
    if (!team.has(subject?.profile)) return new Refusal('not_found', `There is no ${teams} ${id}.`)
    return { ...user, ...(subject && rolesOn(user, subject.profile)), team }
  }
  return !team.isLimited || teams === 'filtered' || teams === 'personal' ? { ...user, team } : wholeGatewayOnly()
}

export function wholeGatewayOnly(): Refusal {
  return new Refusal('forbidden', 'This concerns the whole gateway, and your role is limited to some profiles.')
}

/** Limits a search of the ledger to the entries of the team's grants. Every search for a user must pass through this. */
export function teamSearch(store: Store, team: Team, search: Search): Search {
  if (!team.isLimited) return search
  const known = new LRUCache<string, boolean>({ max: MAX_PROFILES_REMEMBERED })
  const include = async ({ root, grant, profile }: Entry): Promise<boolean> => {
    const id = root ?? grant
    if (id === undefined) return team.has(profile)
    const isOwn = known.get(id) ?? team.has(profile ?? (await profileOf(store, id)))
    known.set(id, isOwn)
    return isOwn
  }
  return { ...search, include }
}

/** An anonymous visitor's row is dropped soon after its grant ends. Its `issue` entry still names the profile. */
async function profileOf(store: Store, grant: string): Promise<string | undefined> {
  const row = await store.peek(GRANTS.key(grant))
  if (row !== undefined) return row.profile
  const { entries } = await searchLedger(store.reader, { filter: { grant, event: 'issue' }, limit: 1 })
  return entries[0]?.profile
}

/** Whether a site gives any of the team's profiles to its visitors. */
export function hasSite(team: Team, { offers, anonymous }: SiteConfig): boolean {
  return !team.isLimited || [...offers, ...anonymous].some(({ profile }) => team.has(profile))
}

/** A bar holds at every site, so only a team that has every profile on offer may set, lift or see one. */
export function hasBars(team: Team, { sites }: Config): boolean {
  const offers = [...sites.values()].flatMap((site) => site.offers)
  return !team.isLimited || (offers.length > 0 && offers.every(({ profile }) => team.has(profile)))
}
