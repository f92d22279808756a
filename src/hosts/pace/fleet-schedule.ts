/**
 * How the nodes of a fleet share one site's pace: a pure step over the site's row.
 *
 * Where there is a gap to keep, nodes stand in a line. The first that has work holds the turn until its request is on
 * the wire, and the gap runs from then, so no delay inside a node can bring two requests closer together. Where there
 * is only a cap, each node leases a share of the slots and uses it without asking again.
 */

/** A node that has not reported for this long is taken for dead, and loses its place and its slots. */
export const LEASE_MS = 6000

/** The concurrency of a site that has no cap. It is finite, since rows are JSON. */
export const UNCAPPED = 1_000_000

export interface Pace {
  gapMs: number
  concurrency: number
  /** How many unused turns may be saved up for subresources. */
  burst: number
}

interface NodeSlot {
  node: string
  slots: number
  waiting: number
  paced: boolean
  until: number
}

export interface FleetSchedule {
  version: number
  lastSentAt: number
  savedTurns: number
  places: NodeSlot[]
}

export interface NodeReport {
  node: string
  pace: Pace
  /** Requests started and not finished. */
  running: number
  waiting: number
  /** Whether a request has been given the turn and is not yet sent. */
  midTurn: boolean
  /** Whether a turn was used or given up since the last report. */
  turnEnded: boolean
  /** The last request sent since the last report. */
  sent?: { agoMs: number; fromSaved: boolean } | undefined
  leaving: boolean
}

export interface NodeLease {
  /** With `any`, the node starts requests as it likes, while fewer than `slots` are running. */
  turn: 'any' | 'ours' | 'theirs'
  slots: number
  /** Whether others are waiting to hear that a request has finished. */
  reportsFinishes: boolean
  startInMs: number
  savedTurns: number
  /** The queues of the other nodes. */
  othersWaiting: number[]
  validForMs: number
}

/** Returns the same `line` object when there is nothing to write. */
export function report(
  stored: FleetSchedule | undefined,
  from: NodeReport,
  now: number,
): { line: FleetSchedule; permit: NodeLease } {
  const { pace, node } = from
  const before = stored ?? { version: 0, lastSentAt: 0, savedTurns: pace.burst, places: [] }
  const timing =
    from.sent === undefined ? before : afterSending(before, pace, now - from.sent.agoMs, from.sent.fromSaved)
  const live = before.places.filter((place) => place.until > now)
  const others = live.filter((place) => place.node !== node)
  const own = live.find((place) => place.node === node)
  const byTurns = pace.gapMs > 0 || others.some((place) => place.paced) || others.length >= pace.concurrency

  const goesToBack = own === undefined || (byTurns && !from.midTurn && (from.turnEnded || own.waiting === 0))
  const position = goesToBack ? others.length : live.indexOf(own)
  const unclaimed = pace.concurrency - others.reduce((sum, place) => sum + place.slots, 0)
  const isFirst = others.slice(0, position).every((place) => place.waiting === 0)
  const hasTurn = isFirst && from.waiting > 0 && !from.midTurn && from.running < unclaimed
  const fairShare = share(pace.concurrency, others.length + 1, position)
  const slots = byTurns ? from.running + Number(hasTurn) : Math.min(fairShare, unclaimed)

  const place: NodeSlot = {
    node,
    slots: Math.max(slots, from.running),
    waiting: byTurns ? from.waiting + Number(from.midTurn) : 0,
    paced: pace.gapMs > 0,
    until: own !== undefined && own.until - now > (LEASE_MS * 3) / 4 ? own.until : now + LEASE_MS,
  }
  const stays = !from.leaving && (!byTurns || place.slots + place.waiting > 0)
  const places = stays ? others.toSpliced(position, 0, place) : others
  const changed = timing !== before || JSON.stringify(places) !== JSON.stringify(before.places)
  const turnInLine = hasTurn ? 'ours' : 'theirs'
  return {
    line: changed ? { ...timing, places, version: before.version + 1 } : before,
    permit: {
      turn: byTurns ? turnInLine : 'any',
      slots: stays ? slots : 0,
      reportsFinishes: byTurns || from.running > slots,
      startInMs: Math.max(0, timing.lastSentAt + pace.gapMs - now),
      savedTurns: savedTurns(timing, pace, now),
      othersWaiting: others.map((other) => other.waiting),
      validForMs: place.until - now,
    },
  }
}

function share(slots: number, nodes: number, position: number): number {
  return Math.floor(slots / nodes) + Number(position < slots % nodes)
}

/** Only turns that nobody used are saved, so bursts never raise the average rate above the pace. */
function savedTurns(line: FleetSchedule, pace: Pace, now: number): number {
  if (pace.gapMs === 0) return pace.burst
  const idleMs = Math.max(0, now - line.lastSentAt - pace.gapMs)
  return Math.min(pace.burst, line.savedTurns + idleMs / pace.gapMs)
}

function afterSending(line: FleetSchedule, pace: Pace, sentAt: number, fromSaved: boolean): FleetSchedule {
  return {
    ...line,
    lastSentAt: Math.max(line.lastSentAt, Math.ceil(sentAt)),
    savedTurns: savedTurns(line, pace, sentAt) - Number(fromSaved),
  }
}
