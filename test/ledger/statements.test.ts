import { rmSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { pino } from 'pino'
import { expect, onTestFinished, test } from 'vitest'
import { stringify } from 'yaml'
import { readAccount } from '#metegate/api/admin/statement'
import { CurrentConfig } from '#metegate/config/current'
import { parseConfig } from '#metegate/config/load'
import { ConfigSource } from '#metegate/config/source'
import { requestRenewal } from '#metegate/gate/approvals/renewals'
import { raise, revoke } from '#metegate/gate/lifecycle/amend'
import { openGate } from '#metegate/gate/open'
import { Refusal } from '#metegate/grants/refusal'
import { Redactor } from '#metegate/redaction/redactor'
import { archiveLedger } from '#metegate/store/ledger/archive'
import { stubForwarder } from '../support/forwarder.js'
import { scratchDir } from '../support/gateway.js'
import { FULL_LOAD } from '../support/load.js'
import { accepted } from '../support/narrow.js'
import { STORES, storeSettings } from '../support/stores.js'

const priced = { cost: { usd: 1 }, spend: { usd: 60 } }
const PROFILES = {
  job: {
    limits: { spend: { usd: 120 }, bytes: '1GB' },
    allow: {
      think: { tools: ['lab.think'], ...priced },
      pay: { tools: ['lab.pay'], ...priced, approve: { quorum: 1 } },
    },
  },
}
const VOTER = { name: 'ann', person: true, issuer: true, groups: [] }

const holder = fc.nat(5)
const call = fc.record({
  kind: fc.constant('call'),
  holder,
  tool: fc.constantFrom('think', 'think', 'pay'),
  reserved: fc.nat(20),
  used: fc.option(fc.nat(30), { nil: undefined }),
  sent: fc.constantFrom('yes', 'yes', 'no', 'maybe'),
  bytes: fc.constantFrom(0, 100, 3_000_000),
  staysOpen: fc.boolean(),
})
const other = fc.record({ kind: fc.constantFrom('delegate', 'delegate', 'refill', 'raise', 'revoke'), holder })
const history = fc.array(fc.oneof({ arbitrary: call, weight: 2 }, other), { maxLength: 30, size: 'max' })

/** Adds up one unit without the product's arithmetic. All amounts here are whole numbers. */
const sumOf = (all, unit) => all.reduce((sum, amounts) => sum + Number(amounts?.[unit] ?? 0), 0)

test.each(STORES)(
  "every statement's lines add up to its totals, which are what was spent, on %s",
  { timeout: 600_000 },
  async (kind) => {
    const dir = scratchDir()
    const settings = { state: 'state', profiles: PROFILES, approval_wait: '0s', ...(await storeSettings(kind)) }
    const config = parseConfig(new ConfigSource(join(dir, 'metegate.yaml'), {}, stringify(settings)))
    const services = await openGate(new CurrentConfig(config), new Redactor(), pino({ enabled: false }))
    const { gate, issuer, store, approvals } = services
    onTestFinished(async () => {
      await gate.close(0)
      await services.storage.close()
      rmSync(dir, { recursive: true })
    })

    /** Resolves once the call is refused or running. If it runs, its cost joins `costs`, and `end` finishes it. */
    async function begin({ caller, costs }, step) {
      const address = { kind: 'tools', name: `lab.${step.tool}` } as const
      const operation = { door: 'tools', class: 'read', method: 'tools/call', address, target: address.name } as const
      const started = await new Promise<Untyped>((resolve) => {
        const forward = async (draw) => {
          await draw.countBytes(step.bytes)
          return new Promise((finish) => resolve({ finish, passing }))
        }
        const passing = gate.pass(
          caller,
          { ...operation, reservation: { usd: `${step.reserved}` } },
          stubForwarder(forward),
        )
        passing.then(resolve)
      })
      if (started instanceof Refusal) {
        if (started.code !== 'approval_required') return undefined
        await approvals.decide(started.details.approval, { verdict: 'approve', voter: VOTER })
        return begin({ caller, costs }, step)
      }
      const cost = { calls: 1, usd: 1 + step.reserved }
      costs.push(cost)
      return async () => {
        started.finish({ sent: step.sent, used: step.used === undefined ? undefined : { usd: `${step.used}` } })
        await started.passing
        Object.assign(cost, step.sent === 'no' ? { calls: 0, usd: 0 } : { usd: 1 + (step.used ?? step.reserved) })
      }
    }

    async function expectToAddUp(holders, limit, mayBeArchived) {
      for (const { caller } of holders) {
        const { id } = caller.grant
        const {
          brought_forward: opening,
          lines,
          totals,
        } = accepted(await readAccount(store, id, { limit, within: 60_000 }))
        const costs = holders.flatMap((one) => (one.caller.grant.keys.includes(caller.grant.keys[0]) ? one.costs : []))
        for (const unit of ['calls', 'usd']) expect(sumOf([totals], unit)).toBe(sumOf(costs, unit))
        for (const unit of Object.keys(totals)) {
          const upTo = (end) => sumOf([opening?.amount, ...lines.slice(0, end).map(({ amount }) => amount)], unit)
          expect(upTo(lines.length)).toBe(Number(totals[unit]))
          expect(lines.map(({ total }) => sumOf([total], unit))).toEqual(lines.map((_, index) => upTo(index + 1)))
        }
        // What is brought forward is a remainder, so the sums above prove something only if it is absent when it can be.
        const causes = [undefined, ...(lines.length === limit ? ['limit'] : []), ...(mayBeArchived ? ['archived'] : [])]
        expect(causes).toContain(opening?.why)
        if (opening === undefined)
          expect(lines.filter(({ what }) => what.startsWith('Used'))).toHaveLength(costs.length)
        else if (!mayBeArchived) expect(sumOf([opening.amount], 'usd')).toBeGreaterThanOrEqual(0)
      }
    }

    const holderOf = async (issued) => ({ caller: accepted(await gate.identify(issued.token)), costs: [] })
    let holders = []
    const property = fc.asyncProperty(history, fc.integer({ min: 1, max: 8 }), async (steps, limit) => {
      holders = [await holderOf(await issuer.issue({ profile: 'job', agent: 'root', task: 't', by: 'test' }))]
      const open = []
      for (const step of steps) {
        const acting = holders[step.holder % holders.length]
        const { grant } = acting.caller
        if (step.kind === 'call') {
          const end = await begin(acting, step)
          if (step.staysOpen) open.push(end)
          else await end?.()
        }
        if (step.kind === 'refill')
          await requestRenewal(services, grant, { allowance: 'think', action: 'refill', voter: VOTER })
        if (step.kind === 'raise') await raise(store, grant.id, { by: 'test', limits: { totals: { usd: '200' } } })
        if (step.kind === 'revoke' && grant.root !== grant.id) await revoke(store, grant.id, { by: 'test' })
        const child = step.kind === 'delegate' && (await issuer.delegate(grant, {}, {}))
        if (child && !(child instanceof Refusal)) holders.push(await holderOf(child))
      }
      await expectToAddUp(holders, 1000, false)
      for (const end of open) await end?.()
      await expectToAddUp(holders, 1000, false)
      await expectToAddUp(holders, limit, false)
    })
    await fc.assert(property, { seed: 23, numRuns: FULL_LOAD ? 300 : 12 })

    await issuer.issue({ profile: 'job', agent: 'last', task: 't', by: 'test' })
    await archiveLedger(config, Date.now() + 1000, join(dir, 'archive'))
    await expectToAddUp(holders, 1000, true)
  },
)
