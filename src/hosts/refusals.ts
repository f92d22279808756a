// What a host's refusals and challenges close. Many sites refuse only some URLs: S3 answers 403 for a missing file, and a
// login page may be the only one with a challenge. So a refusal closes its URL, a run of them stops the task that met it,
// and the whole host is closed only if it refuses pages that it used to serve, or has never served any.
// The functions here are pure, and return their input if nothing changes.
import type { Lineage } from '../gate/lineage.js'
import { UNNAMED_TASK } from '../grants/identity.js'
import { type ClosedUrl, closeHost, type HostBackoff, type RefusedTask } from './backoff.js'

/** With `MAX_URL_LENGTH`, this bounds the size of a host's row. Past it, the oldest closed URL may be requested again. */
const MAX_CLOSED_URLS = 1000
const MAX_URL_LENGTH = 200
/** Bounds the tasks that a host's row keeps count of. Past it, the one that was refused longest ago is forgotten. */
const MAX_REFUSED_TASKS = 200
/** This many distinct URLs refused in a row stop a task, and close a host that has served nothing. A round guess. */
const REFUSALS_IN_A_ROW = 5
/** This many formerly served pages refused in a row close a host. Fewer may just have been deleted. A round guess. */
const LOST_PAGES_IN_A_ROW = 3
/** How long a task stays stopped. Names of tasks are reused, as by a nightly job, so a stop must end by itself. */
export const TASK_STOP_MS = 86_400_000

/** One request that a host refused, or met with a challenge. */
export interface HostRefusal extends Omit<ClosedUrl, 'at' | 'task'> {
  task: string
  taskId: string
  /** Only such a request says how the host treats the fleet. Any other may have been refused for what it carried. */
  isAnonymousRead: boolean
  /** Whether that read may have been refused for its form, as a HEAD may. It then counts only against its task. */
  isUnusualRead: boolean
  /** Whether the host used to serve this very URL. */
  wasServed: boolean
  /** How many distinct pages the host is known to have served. */
  servedPages: number
}

/** Identifies a task at a host. Grants that were given no task's name have nothing in common, so each tree is a task. */
export function taskIdOf({ profile, root, rootTask }: Lineage, task: string): string {
  return JSON.stringify([profile, rootTask === UNNAMED_TASK ? root : rootTask, task])
}

/** The stop that applies to a grant at this host, if one does. That of a root's task covers all its subagents. */
export function stopOf({ tasks }: HostBackoff, grant: Lineage, now: number): RefusedTask | undefined {
  const applies = ({ id, task }: RefusedTask): boolean =>
    (task === grant.task || task === grant.rootTask) && id === taskIdOf(grant, task)
  return tasks?.find((task) => isStopped(task, now) && applies(task))
}

export function isStopped({ stoppedBecause, at }: RefusedTask, now: number): boolean {
  return stoppedBecause !== undefined && now < at + TASK_STOP_MS
}

/** Applies a 402, 403 or 451. */
export function afterRefusal(backoff: HostBackoff, refusal: HostRefusal, at: number): HostBackoff {
  const withUrl = closeUrl(backoff, refusal, at)
  if (withUrl === backoff || !refusal.isAnonymousRead) return withUrl
  if (refusal.isUnusualRead) return countAgainstTask(withUrl, refusal, at, undefined)
  const { task, servedPages } = refusal
  const refusedInARow = backoff.refusedInARow + 1
  const lostInARow = (backoff.lostInARow ?? 0) + Number(refusal.wasServed)
  const counted = countAgainstTask({ ...withUrl, refusedInARow, lostInARow }, refusal, at, undefined)
  const close = (detail: string): HostBackoff => closeHost(counted, { cause: 'refusals', detail, at, task })
  if (refusal.wasServed && lostInARow >= Math.min(LOST_PAGES_IN_A_ROW, servedPages)) {
    return close(`it refused ${lostInARow === 1 ? 'the one page' : `${lostInARow} pages`} that it used to serve`)
  }
  const refusesAll = servedPages === 0 && refusedInARow >= REFUSALS_IN_A_ROW
  return refusesAll ? close(`it refused ${refusedInARow} URLs in a row, and has never served one`) : counted
}

/** Applies a challenge. `detail` says what the host did, in words that can follow "because". */
export function afterChallenge(backoff: HostBackoff, refusal: HostRefusal, detail: string, at: number): HostBackoff {
  const { task, isAnonymousRead, isUnusualRead, wasServed, servedPages } = refusal
  const stopped = countAgainstTask(closeUrl(backoff, refusal, at), refusal, at, detail)
  const closesHost = isAnonymousRead && !isUnusualRead && (wasServed || servedPages === 0)
  return closesHost ? closeHost(stopped, { cause: 'challenge', detail, at, task }) : stopped
}

/** Applies a page that was served to a task, which ends the host's runs of refusals and that task's. */
export function afterServed(backoff: HostBackoff, grant: Lineage): HostBackoff {
  const isCounting = ({ stoppedBecause }: RefusedTask): boolean => stoppedBecause === undefined
  const id = backoff.tasks?.some(isCounting) ? taskIdOf(grant, grant.task) : undefined
  const run = backoff.tasks?.find((task) => task.id === id && isCounting(task))
  if (run === undefined && backoff.refusedInARow === 0) return backoff
  return { ...backoff, refusedInARow: 0, lostInARow: 0, tasks: backoff.tasks?.filter((task) => task !== run) }
}

function closeUrl(backoff: HostBackoff, { id, url, status, task }: HostRefusal, at: number): HostBackoff {
  if (backoff.closedUrls.some((closed) => closed.id === id)) return backoff
  const closed = { id, url: url.slice(0, MAX_URL_LENGTH), status, at, task }
  return { ...backoff, closedUrls: [...backoff.closedUrls, closed].slice(-MAX_CLOSED_URLS) }
}

/** Lengthens a task's run of refusals. The task is stopped if the run is long enough, or if `stopBecause` is given. */
function countAgainstTask(
  backoff: HostBackoff,
  { task, taskId: id }: HostRefusal,
  at: number,
  stopBecause: string | undefined,
): HostBackoff {
  const recent = (backoff.tasks ?? []).filter((other) => at < other.at + TASK_STOP_MS)
  const earlier = recent.find((other) => other.id === id)
  const refusedInARow = (earlier?.refusedInARow ?? 0) + 1
  const forTheRun = refusedInARow >= REFUSALS_IN_A_ROW ? `it refused ${refusedInARow} URLs in a row` : undefined
  const stoppedBecause = stopBecause ?? earlier?.stoppedBecause ?? forTheRun
  const tasks = [...recent.filter((other) => other !== earlier), { id, task, refusedInARow, stoppedBecause, at }]
  return { ...backoff, tasks: tasks.slice(-MAX_REFUSED_TASKS) }
}
