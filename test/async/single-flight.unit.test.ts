import { expect, test } from 'vitest'
import { SingleFlight } from '#metegate/async/single-flight'

test('concurrent callers of one key share a run, and a later caller starts another', async () => {
  const flights = new SingleFlight<number, string>()
  let runs = 0
  const job = async () => ++runs
  expect(await Promise.all(['a', 'a', 'b'].map((key) => flights.run(job, key)))).toEqual([1, 1, 2])
  expect(await flights.run(job, 'a')).toBe(3)
})

test('a failure reaches every caller, and is not remembered', async () => {
  const flight = new SingleFlight<string>()
  const callers = [flight.run(() => Promise.reject(new Error('down'))), flight.run(async () => 'unused')]
  expect((await Promise.allSettled(callers)).map(({ status }) => status)).toEqual(['rejected', 'rejected'])
  expect(await flight.run(async () => 'up')).toBe('up')
})

test('a forgotten run learns that it is out of date, and its end leaves the next run in place', async () => {
  const flight = new SingleFlight<boolean>()
  const finishers: (() => void)[] = []
  const job = (isCurrent: () => boolean) => new Promise<void>((finish) => finishers.push(finish)).then(isCurrent)
  const old = flight.run(job)
  flight.forget()
  const next = flight.run(job)
  finishers[0]?.()
  expect(await old).toBe(false)
  expect(flight.has()).toBe(true)
  finishers[1]?.()
  expect(await next).toBe(true)
})
