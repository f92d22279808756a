// How the nodes of a fleet share one host's pace. The schedule is one row in the store, and there is no leader.
//
// A node sends a `NodeReport` when it needs a turn, when it has used one, when another node has changed the row, and as
// a heartbeat. `applyReport` runs as a store step. It updates the node's entry in the row, and returns a `NodeLease`
// that says what the node may start. There are two modes:
//
// - By turns, when there is a gap to keep or there are more nodes than slots. The entries form a queue, and the first
//   node that has requests waiting gets the turn. It keeps the turn until its request has been sent, and then goes to
//   the back. The gap runs from the time of sending, so no delay within a node can bring two requests closer together.
// - By shares, when there is only a cap on concurrency. Each node leases an equal share of the slots, and starts
//   requests within that share without reporting them.
//
// An entry expires after `LEASE_MS`, so the turn and the slots of a node that has died return to the others.

/**
 * A node that has not reported for this long is presumed dead, and loses its turn and its slots. A longer lease would
 * let a crash stall a host for longer, and a shorter one would need more heartbeats. The value is a round guess.
 */
export const LEASE_MS = 6000

/** The concurrency of a host that has no cap. It is finite because JSON cannot hold `Infinity`. */
export const UNCAPPED = 1_000_000

export interface Pace {
  /** The least time between two requests to the host, over the whole fleet. */
  gapMs: number
  /** The most requests that may be running at the host, over the whole fleet. */
  concurrency: number
  /** How many unused turns may be saved up for subresources. */
  burst: number
}

/** One node's entry in the schedule. */
interface NodeEntry {
  node: string
  /** The slots that the node is using or may use. */
  slots: number
  /** The node's requests that need a turn, including one that has the turn now. */
  waiting: number
  /** Whether the node's pace has a gap. If any node's does, all of them go by turns. */
  paced: boolean
  /** When the entry expires, in the store's time. */
  until: number
}

/** The stored row. */
export interface FleetSchedule {
  version: number
  lastSentAt: number
  savedTurns: number
  /** The nodes' entries, in the order of their turns. `places` is the stored name. */
  places: NodeEntry[]
}

/** What a node's `HostQueue` tells the schedule about itself. */
export interface NodeReport {
  node: string
  pace: Pace
  /** The number of requests that have started and not finished. */
  running: number
  waiting: number
  /** Whether a request has been given the turn and is not yet sent. */
  midTurn: boolean
  /** Whether a turn was used or given up since the last report. */
  turnEnded: boolean
  /** The last request that was sent since the last report, and whether it used a saved turn. */
  sent?: { agoMs: number; fromSaved: boolean } | undefined
  /** Whether the node has no more requests for the host, and gives up its entry. */
  leaving: boolean
}

/** What a node may do until its next report. */
export interface NodeLease {
  /**
   * With `ours` the node may start one request, and with `theirs` none. With `any` the fleet goes by shares, and the
   * node may start requests whenever fewer than `slots` are running.
   */
  turn: 'any' | 'ours' | 'theirs'
  slots: number
  /** Whether the node must report each request that finishes, because other nodes may be waiting for the slot. */
  reportsFinishes: boolean
  /** The time until the gap after the fleet's last request has passed. */
  startInMs: number
  savedTurns: number
  /** The length of each other node's queue, from which the node estimates waits. */
  othersWaiting: number[]
  validForMs: number
}

/** Applies a node's report to the schedule. If there is nothing to write, `schedule` is the same object as `stored`. */
export function applyReport(
  stored: FleetSchedule | undefined,
  report: NodeReport,
  now: number,
): { schedule: FleetSchedule; lease: NodeLease } {
  const { pace, node, sent, running, waiting, midTurn } = report
  const before = stored ?? { version: 0, lastSentAt: 0, savedTurns: pace.burst, places: [] }
  const timing = sent === undefined ? before : afterSending(before, pace, now - sent.agoMs, sent.fromSaved)
  const live = before.places.filter((entry) => entry.until > now)
  const others = live.filter((entry) => entry.node !== node)
  const own = live.find((entry) => entry.node === node)
  const byTurns = pace.gapMs > 0 || others.some((entry) => entry.paced) || others.length >= pace.concurrency

  // Find the node's position in the queue, and what it may start from there.
  const goesToBack = own === undefined || (byTurns && !midTurn && (report.turnEnded || own.waiting === 0))
  const position = goesToBack ? others.length : live.indexOf(own)
  const freeSlots = pace.concurrency - others.reduce((sum, entry) => sum + entry.slots, 0)
  const isFirst = others.slice(0, position).every((entry) => entry.waiting === 0)
  const hasTurn = isFirst && waiting > 0 && !midTurn && running < freeSlots
  const fairShare = shareOf(pace.concurrency, others.length + 1, position)
  const slots = byTurns ? running + Number(hasTurn) : Math.min(fairShare, freeSlots)

  // Write the node's entry. A recent expiry is kept, so that a report with no news needs no write and wakes no node.
  const entry: NodeEntry = {
    node,
    slots: Math.max(slots, running),
    waiting: byTurns ? waiting + Number(midTurn) : 0,
    paced: pace.gapMs > 0,
    until: own !== undefined && own.until - now > (LEASE_MS * 3) / 4 ? own.until : now + LEASE_MS,
  }
  const stays = !report.leaving && (!byTurns || entry.slots + entry.waiting > 0)
  const places = stays ? others.toSpliced(position, 0, entry) : others
  const changed = timing !== before || JSON.stringify(places) !== JSON.stringify(before.places)
  const whoseTurn = hasTurn ? 'ours' : 'theirs'
  return {
    schedule: changed ? { ...timing, places, version: before.version + 1 } : before,
    lease: {
      turn: byTurns ? whoseTurn : 'any',
      slots: stays ? slots : 0,
      reportsFinishes: byTurns || running > slots,
      startInMs: Math.max(0, timing.lastSentAt + pace.gapMs - now),
      savedTurns: savedTurns(timing, pace, now),
      othersWaiting: others.map((other) => other.waiting),
      validForMs: entry.until - now,
    },
  }
}

/** An equal share of the slots. The nodes at the front get one more each, until the remainder is used up. */
function shareOf(slots: number, nodes: number, position: number): number {
  return Math.floor(slots / nodes) + Number(position < slots % nodes)
}

/** The turns that are saved up at `now`. Only unused turns are saved, so bursts never raise the average rate. */
function savedTurns(schedule: FleetSchedule, pace: Pace, now: number): number {
  if (pace.gapMs === 0) return pace.burst
  const idleMs = Math.max(0, now - schedule.lastSentAt - pace.gapMs)
  return Math.min(pace.burst, schedule.savedTurns + idleMs / pace.gapMs)
}

function afterSending(schedule: FleetSchedule, pace: Pace, sentAt: number, fromSaved: boolean): FleetSchedule {
  return {
    ...schedule,
    lastSentAt: Math.max(schedule.lastSentAt, Math.ceil(sentAt)),
    savedTurns: savedTurns(schedule, pace, sentAt) - Number(fromSaved),
  }
}
