// The rules of authority, written again from the manual as plainly as possible. It shares no code with the gateway:
// money is whole cents, and every balance is counted afresh from the list of draws. The manual leaves the size of a
// block of bytes open, so the model is told each size, and decides where the block counts and how much of it comes back.
// A `think` call stands for a door that reserves its worst case in money and tokens, and later states the real usage.
const MINUTE = 60_000
const HOUR = 60 * MINUTE

export const CONFIG = `
approval_wait: 0s
profiles:
  job:
    ttl: 2h
    limits: { calls: 60, writes: 25, spend: { usd: 150, tokens: 60000 }, in_flight: 5 }
    pool: { per: 1h, calls: 150, bytes: 6MB, spend: { usd: 200, tokens: 90000 } }
    allow:
      report: { tools: [desk.report], calls: 2 }
      look: { tools: ["desk.*"], calls: 12, bytes: 1MB, rate: 4/min, ttl: 10m }
      update: { class: write, tools: [desk.update], calls: 6 }
      refund: { class: irreversible, tools: [desk.refund], cost: { usd: args.amount }, spend: { usd: 100 }, approve: { quorum: 2 } }
      purge: { class: irreversible, tools: [desk.purge], calls: 5, approve: none }
      think: { tools: [lab.think], cost: { usd: 0.01, tokens: 0 }, spend: { usd: 30, tokens: 20000 } }
`

export const TOOLS = {
  report: 'read',
  look: 'read',
  update: 'write',
  refund: 'irreversible',
  purge: 'irreversible',
  think: 'read',
}

/** The profile's own price of a `think` call, which comes on top of what is reserved or used. */
const THINK_CENTS = 1

const ALLOWANCES = {
  report: { calls: 2, ttl: Infinity },
  look: { calls: 12, bytes: 1_000_000, ttl: 10 * MINUTE },
  update: { calls: 6, ttl: 15 * MINUTE },
  refund: { cents: 10_000, ttl: 15 * MINUTE },
  purge: { calls: 5, ttl: 15 * MINUTE },
  think: { cents: 3000, tokens: 20_000, ttl: Infinity },
}

const POOL = { calls: 150, bytes: 6_000_000, cents: 20_000, tokens: 90_000 }

/** A top-up is listed among the draws, and has only `bytes`. */
const sum = (draws) => ({
  calls: draws.filter(({ tool }) => tool !== undefined).length,
  writes: draws.filter(({ tool }) => tool !== undefined && TOOLS[tool] !== 'read').length,
  cents: draws.reduce((total, { cents = 0 }) => total + cents, 0),
  tokens: draws.reduce((total, { tokens = 0 }) => total + tokens, 0),
  bytes: draws.reduce((total, { bytes }) => total + bytes, 0),
})
const spent = (draws) => draws.filter(({ returned }) => !returned)
/** The draws as they would be if every running `think` call turned out to use nothing. */
const withoutHolds = (draws) =>
  draws.map((draw) => (draw.tool === 'think' && draw.running ? { ...draw, cents: THINK_CENTS, tokens: 0 } : draw))
/** A meter that an overrun has taken past its limit stops only the calls that need its unit. */
const lacks = (draw, draws, quota) =>
  Object.entries(sum([...spent(draws), draw])).some(([unit, used]) => used > quota[unit] && sum([draw])[unit] > 0)

export class Model {
  /** Draws of the pool's current window. */
  pool = []
  approvals = new Map()

  constructor(now) {
    this.now = now
  }

  advance(ms) {
    if (Math.floor((this.now + ms) / HOUR) > Math.floor(this.now / HOUR)) this.pool = []
    this.now += ms
    for (const [key, approval] of this.approvals) if (this.now >= approval.expires) this.approvals.delete(key)
  }

  /** `names`, `calls` and `ttl` narrow a child. */
  issue(id, parent, { names = Object.keys(parent?.lines ?? ALLOWANCES), calls = Infinity, ttl = 2 * HOUR } = {}) {
    const line = (name) => ({ ...ALLOWANCES[name], draws: [], paced: [], since: this.now, dirty: false })
    const limits = { calls: Math.min(calls, parent?.limits.calls ?? 60), writes: 25, cents: 15_000, tokens: 60_000 }
    const ends = Math.min(this.now + ttl, parent?.ends ?? Infinity)
    const grant = {
      id,
      parent,
      limits,
      ends,
      draws: [],
      lines: Object.fromEntries(names.map((name) => [name, line(name)])),
    }
    grant.lineage = [grant, ...(parent?.lineage ?? [])]
    return grant
  }

  ended(grant) {
    if (grant.lineage.some(({ revoked }) => revoked)) return 'revoked'
    return grant.lineage.some(({ ends }) => this.now >= ends) ? 'expired' : undefined
  }

  /** Gives a refusal's code, with the approval if one is asked for; or the draw. */
  call(grant, tool, cents, reserved) {
    const { lineage } = grant
    if (this.ended(grant)) return { code: this.ended(grant) }
    // Without the strict allowance a child matches the wide one; each ancestor goes by its own first match.
    const lines = lineage.map(({ lines }) => lines[tool] ?? (tool === 'report' ? lines.look : undefined))
    if (lines.includes(undefined)) {
      for (const member of lineage) for (const line of Object.values(member.lines)) line.dirty = true
      return { code: 'out_of_scope' }
    }

    // A call must find one byte left.
    const draw = { tool, cents, bytes: 1, time: this.now, running: true, grant, lines, topUps: [], moved: 0 }
    if (reserved !== undefined) this.price(draw, reserved)
    const meters = [...lines.map((line) => [line.draws, line]), ...lineage.map(({ draws, limits }) => [draws, limits])]
    if (meters.some(([draws, quota]) => lacks(draw, withoutHolds(draws), quota))) return { code: 'exhausted' }
    if (lacks(draw, withoutHolds(this.pool), POOL)) return { code: 'pool_exhausted' }
    if ([...meters, [this.pool, POOL]].some(([draws, quota]) => lacks(draw, draws, quota)))
      return { code: 'budget_held' }
    const paced = lines.filter((line, index) => line === lineage[index].lines.look)
    if (paced.some((line) => line.paced.filter((time) => this.now - time < MINUTE).length >= 4))
      return { code: 'rate_limited' }
    if (lineage.some(({ draws }) => draws.filter(({ running }) => running).length >= 5))
      return { code: 'too_many_in_flight' }

    const lapsed = lines.filter((line) => this.now >= line.since + line.ttl)
    const same = lineage.at(-1).draws.filter((other) => other.tool === tool && other.cents === cents)
    const earlier =
      TOOLS[tool] === 'irreversible' ? same.findLast((other) => other.running || other.doubtful) : undefined
    const key = `${grant.id} ${tool} ${cents}`
    let approval = this.approvals.get(key)
    if (approval?.denied) return { code: 'approval_denied' }
    const informed = earlier === undefined || approval?.earlier === earlier
    if (approval?.votes.size >= approval?.quorum && informed) this.approvals.delete(key)
    else if (tool === 'refund' || earlier !== undefined) {
      if (approval === undefined || !informed)
        approval = this.ask(key, { grant, quorum: tool === 'refund' ? 2 : 1, earlier })
      return { code: 'approval_required', approval }
    } else if (lapsed.some((line) => tool === 'purge' || (tool === 'update' && line.dirty))) return { code: 'expired' }

    for (const line of lapsed) Object.assign(line, { since: this.now, dirty: false })
    for (const other of same) other.doubtful = false
    for (const { draws } of [...lines, ...lineage]) draws.push(draw)
    for (const line of paced) line.paced.push(this.now)
    this.pool.push(draw)
    return { draw }
  }

  /** Makes room for `bytes` more. Gives whether they may pass, and the least top-up if one is needed. */
  reserve(draw, bytes) {
    const topUp = { bytes: draw.moved + bytes - sum([draw, ...draw.topUps]).bytes }
    if (topUp.bytes <= 0) return { passes: true }
    const short = (draws, quota) => lacks(topUp, draws, quota)
    if (this.ended(draw.grant) || draw.lines.some((line) => short(line.draws, line)) || short(this.pool, POOL)) {
      return { passes: false }
    }
    for (const draws of [...draw.lines.map((line) => line.draws), this.pool, draw.topUps]) draws.push(topUp)
    return { passes: true, topUp }
  }

  /** A `think` call costs the amounts last stated for it, wherever its draw is listed. */
  price(draw, { cents = undefined, tokens = undefined }) {
    if (cents !== undefined) draw.cents = THINK_CENTS + cents
    if (tokens !== undefined) draw.tokens = tokens
  }

  /** The bytes that moved fill the blocks in order, and each block shrinks to what it holds. */
  settle(draw, sent, used = {}) {
    this.price(draw, used)
    Object.assign(draw, { running: false, returned: sent === 'no', doubtful: sent === 'maybe' })
    let moved = sent === 'no' ? 0 : draw.moved
    for (const block of [draw, ...draw.topUps]) {
      block.bytes = Math.min(block.bytes, moved)
      moved -= block.bytes
    }
  }

  /** After a crash nobody knows what moved, so every block and every reservation stays spent. */
  abandon(draw) {
    Object.assign(draw, { running: false, doubtful: true })
  }

  refill(grant, name) {
    if (this.ended(grant)) return { code: this.ended(grant) }
    const line = grant.lines[name]
    if (line === undefined) return { code: 'invalid_request' }
    const key = `${grant.id} refill ${name}`
    if (this.approvals.get(key)?.denied) return { code: 'approval_denied' }
    const refills = Object.entries(sum(spent(line.draws))).some(([unit, used]) => unit in line && used > 0)
    const lapsed = this.sources(grant, name).filter((one) => this.now >= one.since + one.ttl)
    const give = () => {
      for (const one of lapsed) Object.assign(one, { since: this.now, dirty: false })
      if (refills) Object.assign(line, { draws: [], dirty: false })
    }
    const timeNeedsPerson = lapsed.some((one) => TOOLS[name] === 'irreversible' || (name === 'update' && one.dirty))
    if (!refills && !timeNeedsPerson) {
      give()
      return {}
    }
    const what = `${refills} ${lapsed.map((one) => this.sources(grant, name).indexOf(one))}`
    const open = this.approvals.get(key)
    // The orchestrator's word does for a read; all else takes a person.
    const approval =
      open?.what === what ? open : this.ask(key, { grant, quorum: 1, what, give, orchestrator: TOOLS[name] === 'read' })
    return { code: 'approval_required', approval }
  }

  /** `voter` is the name of a person, or `issuer`. */
  vote(approval, voter, verdict) {
    if (this.approvals.get(approval.key) !== approval || approval.denied) return 'moot'
    if (voter === 'issuer' && !approval.orchestrator) return 'forbidden'
    if (this.ended(approval.grant)) return 'moot'
    if (verdict === 'deny') approval.denied = true
    else approval.votes.add(voter)
    if (!approval.denied && approval.give !== undefined) {
      approval.give()
      this.approvals.delete(approval.key)
    }
    return 'counted'
  }

  /** What is left of an allowance: the least along the ancestors and the pool. */
  remaining(grant, name) {
    const meters = [
      ...this.sources(grant, name).map((line) => [line.draws, line]),
      ...grant.lineage.map(({ draws, limits }) => [draws, limits]),
      [this.pool, POOL],
    ]
    const left = (unit) =>
      Math.max(0, Math.min(...meters.map(([draws, quota]) => (quota[unit] ?? Infinity) - sum(spent(draws))[unit])))
    const ifPriced = (unit) => (unit in ALLOWANCES[name] ? left(unit) : undefined)
    return { calls: left('calls'), bytes: left('bytes'), cents: ifPriced('cents'), tokens: ifPriced('tokens') }
  }

  /** What running calls hold of a grant's limits, of its `think` allowance, and of the pool. */
  held(grant) {
    return [grant.draws, grant.lines.think?.draws ?? [], this.pool].map((draws) => {
      const [all, kept] = [sum(spent(draws)), sum(spent(withoutHolds(draws)))]
      return { cents: all.cents - kept.cents, tokens: all.tokens - kept.tokens }
    })
  }

  sources(grant, name) {
    return grant.lineage.map(({ lines }) => lines[name])
  }

  ask(key, particulars) {
    const approval = { key, votes: new Set(), expires: this.now + 15 * MINUTE, ...particulars }
    this.approvals.set(key, approval)
    return approval
  }
}
