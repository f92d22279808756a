import { Refusal } from '../../grants/refusal.js'
import { API_PREFIX, type HostState } from '../state.js'

/** What to record of a request whose client has left a host's queue. It names the setting that made the queue slow. */
export function gaveUpAt(state: HostState, maxWaitMs: number): Refusal {
  const [cause, setting] = causeOfWait(state)
  const timeout = `raise the client's timeout above ${maxWaitMs / 1000} s, which is the longest wait (\`max_wait\`)`
  const cure = setting === undefined ? `Send fewer at once, or ${timeout}` : `${setting}, or ${timeout}`
  return new Refusal('gave_up', `The client gave up in the queue for ${state.name}, which ${cause}. ${cure}.`)
}

/** The second part says which setting to change. There is none if the host itself has asked for the wait. */
function causeOfWait(state: HostState): [cause: string, setting?: string] {
  const { gapMs, concurrency } = state.pace()
  if (state.holdMs() > 0 || state.backoff.ramp > 0) return ['has asked the fleet to slow down']
  if (gapMs === state.crawlDelayMs && gapMs > 0) return [`has a Crawl-delay of ${gapMs / 1000} s`]
  const section = sectionOf(state)
  if (gapMs === 0 || state.queue.running >= concurrency) {
    return [`has a concurrency of ${concurrency}`, `Raise \`${section}.concurrency\``]
  }
  return [`gets a request every ${gapMs / 1000} s`, `Lower \`${section}.interval\``]
}

/** The part of the config that sets a host's pace. */
function sectionOf({ name, services }: HostState): string {
  if (name.startsWith(API_PREFIX)) return `apis.${name.slice(API_PREFIX.length)}`
  return services.config.value.egress.hosts.has(name) ? `egress.hosts."${name}"` : 'egress'
}
