// Drives the real gate and store, and the model, with one seeded stream of random acts, and compares every answer.

import assert from 'node:assert/strict'
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { pino } from 'pino'
import { CurrentConfig } from '#metegate/config/current'
import { parseConfig } from '#metegate/config/load'
import { narrowingKeys } from '#metegate/config/sections/profile'
import { ConfigSource } from '#metegate/config/source'
import { requestRenewal } from '#metegate/gate/approvals/renewals'
import { revoke } from '#metegate/gate/lifecycle/amend'
import { openGate } from '#metegate/gate/open'
import { readJson } from '#metegate/grants/json'
import { Redactor } from '#metegate/redaction/redactor'
import { entriesOf } from '#metegate/store/ledger/blocks'
import { stubForwarder } from '../support/forwarder.js'
import { scratchDir } from '../support/gateway.js'
import { accepted } from '../support/narrow.js'
import { CONFIG, Model, TOOLS } from './model.js'

const MAX_GRANTS = 8
/** Rates count in groups of a twentieth of their window; whole groups keep the model's exact window comparable. */
const TICK_MS = 3000

/** The model's cents and tokens as the gate's amounts: a decimal and a count. */
function amountsOf({ cents = undefined, tokens = undefined }) {
  return { ...(cents !== undefined && { usd: String(cents / 100) }), ...(tokens !== undefined && { tokens }) }
}

/** The code of a refusal, or undefined for any other result. */
function codeOf(result) {
  return result.code
}

/** Throws at the first disagreement. Gives how often each thing happened. */
export async function simulate({ seed, steps, crashEvery = 400 }) {
  const world = new World(seed)
  try {
    await world.boot()
    for (let step = 1; step <= steps; step++) {
      await world.act(crashEvery).catch((cause) => {
        throw new Error(`seed ${seed}, step ${step}: ${cause.message}`, { cause })
      })
    }
    await world.audit()
    return world.tally
  } finally {
    await world.halt()
    rmSync(world.dir, { recursive: true, force: true })
  }
}

class World {
  dir = scratchDir()
  model = new Model(Date.UTC(2100, 0, 1))
  grants = []
  running = []
  asked = []
  tally = {}

  constructor(seed) {
    this.state = seed
  }

  /** mulberry32 */
  below(limit) {
    this.state = (this.state + 0x6d2b79f5) | 0
    let mixed = Math.imul(this.state ^ (this.state >>> 15), this.state | 1)
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61)
    return ((mixed ^ (mixed >>> 14)) >>> 0) % limit
  }

  pick(items) {
    return items[this.below(items.length)]
  }

  count(what) {
    this.tally[what] = (this.tally[what] ?? 0) + 1
  }

  async boot() {
    const config = parseConfig(new ConfigSource(join(this.dir, 'metegate.yaml'), {}, `state: state${CONFIG}`))
    this.services = await openGate(
      new CurrentConfig(config),
      new Redactor(),
      pino({ enabled: false }),
      () => this.model.now,
    )
  }

  /** Drops the gate with its requests unfinished, as a crash would. */
  async halt() {
    this.services.activeRequests.close()
    await this.services.refusals.close()
    await this.services.storage.close()
  }

  async act(crashEvery) {
    if (this.below(crashEvery) === 0) return this.crash()
    const grant = this.pick(this.grants)
    const roll = grant === undefined ? 0 : this.below(100)
    if (roll < 2) return this.issue()
    if (roll < 6) return this.delegate(grant)
    if (roll < 7) return this.revoke(grant)
    if (roll < 15) return this.model.advance(TICK_MS * this.pick([1, 5, 20, 20, 100]))
    if (roll < 20) return this.refill(grant)
    if (roll < 25) return this.compareBudget(grant)
    if (roll < 43 && this.asked.length > 0) return this.vote()
    if (roll < 60 && this.running.length > 0) return this.settle()
    if (roll >= 90 && this.running.length > 0) return this.stream()
    const { again } = this.pick(this.asked) ?? {}
    if (roll < 70 && again !== undefined) return this.call(...again)
    // `look` comes up more often than the others, or it would seldom reach its rate.
    const tool = this.pick([...Object.keys(TOOLS), 'look'])
    return this.call(grant, tool, tool === 'refund' ? this.pick([1999, 3333, 5001]) : 0)
  }

  async adopt(issued, parent, narrowing) {
    const grant = this.model.issue(issued.id, parent, narrowing)
    grant.caller = await this.services.gate.identify(issued.token)
    if (this.grants.length === MAX_GRANTS) {
      const ended = this.grants.findIndex((one) => this.model.ended(one))
      this.grants.splice(Math.max(ended, 0), 1)
    }
    this.grants.push(grant)
  }

  async issue() {
    await this.adopt(await this.services.issuer.issue({ profile: 'job', agent: 'a', task: 't', by: 'simulation' }))
    this.count('issue')
  }

  async delegate(parent) {
    const names = Object.keys(parent.lines).filter(() => this.below(6) > 0)
    const [calls, ttl] = [this.pick([5, 20, 1000]), this.pick([20, 60, 600]) * 60_000]
    const allow = narrowingKeys.allow.parse(names)
    const issued = await this.services.issuer.delegate(
      parent.caller.grant,
      {},
      { allow, limits: { totals: { calls } }, ttl_ms: ttl },
    )
    assert.equal(codeOf(issued), parent.lineage.length > 8 ? 'out_of_scope' : this.model.ended(parent))
    if (codeOf(issued) === undefined) await this.adopt(issued, parent, { names, calls, ttl })
    this.count('delegate')
  }

  async revoke(grant) {
    await revoke(this.services.storage.store, grant.id, { by: 'simulation' })
    grant.revoked = true
  }

  async call(grant, tool, cents) {
    const reserved = tool === 'think' ? { cents: this.pick([7, 450, 1299]), tokens: this.pick([900, 8192]) } : undefined
    const expected = this.model.call(grant, tool, cents, reserved)
    const target = tool === 'think' ? 'lab.think' : `desk.${tool}`
    const args = accepted(readJson(`{"amount": ${(cents / 100).toFixed(2)}}`))
    /** @type {import('#metegate/grants/operation').Operation} */
    const operation = {
      door: 'tools',
      class: TOOLS[tool],
      method: 'tools/call',
      address: { kind: 'tools', name: target },
      target,
      args,
      reservation: reserved && amountsOf(reserved),
    }
    const request = { draw: expected.draw, reserved }
    const refusal = await new Promise((answered, failed) => {
      const forward = (drawn) =>
        new Promise((finish) => {
          Object.assign(request, { drawn, finish })
          answered(undefined)
        })
      request.done = this.services.gate.pass(grant.caller, operation, stubForwarder(forward)).then(answered, failed)
    })
    // A flood of refusals is folded by the wall clock, which would make a run depend on its speed.
    await this.services.refusals.flush()
    assert.equal(
      refusal?.code,
      expected.code,
      `${tool} by ${grant.id}: the gate said ${refusal?.detail ?? 'yes'}, the model ${expected.code ?? 'yes'}`,
    )
    this.count(`${tool}: ${expected.code ?? 'drawn'}`)
    if (refusal === undefined) {
      request.draw.bytes = request.drawn.entry.cost.bytes
      this.running.push(request)
    }
    this.remember(expected.approval, refusal, [grant, tool, cents])
  }

  /** A running request announces a body of some length, and half of the time it also moves that body. */
  async stream() {
    const request = this.pick(this.running)
    if (request.cut) return
    const { draw, drawn } = request
    const bytes = this.pick([1000, 70_000, 200_000, 600_000])
    const moves = this.below(2) === 0
    const { passes, topUp } = this.model.reserve(draw, bytes)
    const before = await this.bytesUsed(draw.grant)
    assert.equal(
      await (moves ? drawn.countBytes(bytes) : drawn.reserveBytes(bytes)),
      passes,
      `whether ${bytes} bytes pass`,
    )
    const reserved = (await this.bytesUsed(draw.grant)) - before
    assert.ok(topUp === undefined ? reserved === 0 : reserved >= topUp.bytes, `a top-up of ${reserved} bytes`)
    request.cut = !passes
    if (passes && moves) draw.moved += bytes
    if (topUp === undefined) return
    topUp.bytes = reserved
    if (!this.model.pool.includes(draw)) this.count('top-up in a later window')
    if (draw.lines.some((line) => !line.draws.includes(draw))) this.count('top-up after a refill')
  }

  async bytesUsed(grant) {
    return Number((await this.services.queries.budget(grant.caller.grant)).limits.used.bytes)
  }

  /** Half of the refills are aimed at an allowance that a running request has drawn on, its own or an ancestor's. */
  async refill(anyGrant) {
    const { draw } = (this.below(2) === 0 && this.pick(this.running)) || {}
    const grant = draw === undefined ? anyGrant : this.pick(draw.grant.lineage)
    const name = draw?.tool ?? this.pick(Object.keys(TOOLS))
    const expected = this.model.refill(grant, name)
    const result = await requestRenewal(this.services, grant.caller.grant, { allowance: name, action: 'refill' })
    assert.equal(
      codeOf(result),
      expected.code,
      `refill of ${name}: the gate said ${codeOf(result)}, the model ${expected.code}`,
    )
    this.remember(expected.approval, result)
  }

  remember(approval, refusal, again) {
    if (approval === undefined) return
    const { approval: id } = refusal.details
    if (approval.id !== undefined) return assert.equal(id, approval.id, 'identical requests share an approval')
    approval.id = id
    this.asked = [...this.asked.slice(-3), { approval, again }]
  }

  async vote() {
    const { approval } = this.pick(this.asked)
    const name = this.pick(['first', 'second', 'first', 'second', 'issuer'])
    const verdict = this.below(25) === 0 ? 'deny' : 'approve'
    const voter = { name, person: name !== 'issuer', issuer: name === 'issuer', groups: [] }
    const expected = this.model.vote(approval, name, verdict)
    const code = codeOf(await this.services.approvals.decide(approval.id, { verdict, voter }))
    if (expected !== 'moot') assert.equal(code ?? 'counted', expected)
    if (expected === 'counted') this.count(approval.give !== undefined && verdict === 'approve' ? 'renewed' : verdict)
  }

  async settle() {
    const [request] = this.running.splice(this.below(this.running.length), 1)
    const sent = this.pick(['yes', 'yes', 'yes', 'yes', 'no', 'maybe'])
    const used = request.reserved && this.usage(request, sent)
    this.model.settle(request.draw, sent, used)
    request.finish({ sent, used: used && amountsOf(used) })
    await request.done
    if (request.draw.topUps.length > 0 || request.reserved) await this.compareBudget(request.draw.grant)
  }

  /** What a request that reserved says it used. Each unit is unstated, or below, at or above its reservation. */
  usage({ draw, reserved }, sent) {
    if (this.below(8) === 0) return undefined
    const used = {}
    for (const [unit, amount] of Object.entries(reserved)) {
      const choices = {
        unstated: undefined,
        below: this.below(amount),
        at: amount,
        above: amount + 1 + this.below(amount),
      }
      const how = this.pick(Object.keys(choices))
      used[unit] = choices[how]
      if (sent === 'no') continue
      this.count(`${unit} settled ${how}`)
      if (!this.model.pool.includes(draw)) this.count(`settled ${how} in a later window`)
      if (draw.lines.some((line) => !line.draws.includes(draw))) this.count(`settled ${how} after a refill`)
      if (draw.grant.parent !== undefined) this.count(`settled ${how} by a child`)
    }
    return used
  }

  async crash() {
    await this.halt()
    const abandoned = this.running.splice(0)
    for (const { draw } of abandoned) this.model.abandon(draw)
    await this.boot()
    for (const { draw } of abandoned.filter(({ reserved }) => reserved)) {
      await this.compareBudget(draw.grant)
      this.count('reservation lost in a crash')
    }
    this.count('crash')
  }

  async compareBudget(grant) {
    const budget = await this.services.queries.budget(grant.caller.grant)
    assert.equal(budget.status, this.model.ended(grant) ?? 'active')
    const held = [budget.limits, budget.allowances.think, budget.pool].map((headroom) => {
      const { usd = 0, tokens = 0 } = headroom?.held ?? {}
      return { cents: Math.round(Number(usd) * 100), tokens }
    })
    assert.deepEqual(held, this.model.held(grant))
    for (const name of Object.keys(grant.lines)) {
      const { calls, bytes, usd, tokens } = budget.allowances[name].remaining
      const cents = usd && Math.round(Number(usd) * 100)
      assert.deepEqual({ calls, bytes, cents, tokens: tokens && Number(tokens) }, this.model.remaining(grant, name))
    }
  }

  /** What must hold of the ledger itself, whatever the model says. */
  async audit() {
    const verification = await this.services.storage.verify()
    assert.ok(verification.ok, verification.problem)
    const used = new Set()
    for await (const block of this.services.storage.reader.blocks(1, 0)) {
      for (const { event, attestation = [] } of entriesOf(block)) {
        for (const { approval } of event === 'draw' ? attestation : []) {
          if (approval !== undefined) assert.ok(used.size < used.add(approval).size, `${approval} was used twice`)
        }
      }
    }
    this.tally.entries = verification.entries
  }
}
