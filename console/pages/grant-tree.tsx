import type { ComponentChildren, VNode } from 'preact'
import { useState } from 'preact/hooks'
import type { GrantPage, GrantSummary } from '#metegate/api/admin/grants'
import { subtract } from '#metegate/grants/meters/amount'
import type { Query } from '../api.js'
import { amount, number } from '../format.js'
import { useLive } from '../live.js'
import { Gauge } from '../parts/bars.js'
import { Loaded } from '../parts/layout.js'
import { Badge, Holder, Time, TimeLeft } from '../parts/text.js'

const PAGE = 50
const MAX_SHOWN = 1000
const EVERY_MS = 3000

/** The grants that a query selects, each of which opens to show those that it has delegated. */
export function GrantTree({ query, empty }: { query: Query; empty: ComponentChildren }): VNode {
  const [limit, setLimit] = useState(PAGE)
  const live = useLive<GrantPage>('/v1/grants', { ...query, limit }, EVERY_MS)
  return (
    <Loaded from={live}>
      {({ grants, next }) => (
        <>
          {grants.length === 0 && empty}
          <ul class="tree">
            {grants.map((grant) => (
              <Branch key={grant.id} grant={grant} status={query.status} />
            ))}
          </ul>
          {next !== undefined && (
            <p class="more muted">
              These are the newest {number(limit)}.{' '}
              {limit < MAX_SHOWN ? (
                <button type="button" class="plain" onClick={() => setLimit(Math.min(limit * 4, MAX_SHOWN))}>
                  Show more
                </button>
              ) : (
                'Search to find the others.'
              )}
            </p>
          )}
        </>
      )}
    </Loaded>
  )
}

export function Branch({ grant, status }: { grant: GrantSummary; status?: Query[string] }): VNode {
  const [open, setOpen] = useState(false)
  const { id, agent, task, descendants, used, limits } = grant
  const totals = Object.entries(limits)
  return (
    <li>
      <div class="branch">
        <div class="who">
          <Holder grant={id} agent={agent} task={task} />
          <span class="muted about">
            {grant.profile}
            {grant.site && ` at ${grant.site}`}
            {descendants > 0 && (
              <button type="button" class="plain fold" aria-expanded={open} onClick={() => setOpen(!open)}>
                {number(descendants)} delegated
              </button>
            )}
          </span>
        </div>
        <div class="gauges">
          {totals.map(([unit, of]) => {
            const left = subtract(of, used[unit])
            return <Gauge key={unit} unit={unit} of={of} left={Number(left) > 0 ? left : 0} />
          })}
          {totals.length === 0 && <span class="muted">{amount('calls', used.calls ?? 0)} made</span>}
        </div>
        <div class="state">
          <Badge>{grant.status}</Badge>
          <span class="muted">
            {grant.status === 'active' ? (
              <>
                <TimeLeft until={grant.expires_at} /> left
              </>
            ) : (
              <>
                issued <Time at={grant.issued_at} />
              </>
            )}
          </span>
        </div>
      </div>
      {open && descendants > 0 && <GrantTree query={{ parent: id, status }} empty={null} />}
    </li>
  )
}
