// The thread behind `SqlParser`. It answers each text with its facts, or with null if the text does not parse.
import { workerData } from 'node:worker_threads'
import { parse } from 'libpg-query'
import type { SqlChannel } from './sql.js'
import { sqlFacts } from './sql-facts.js'

const { port, answered }: SqlChannel = workerData

port.on('message', async (text: string) => {
  const facts = await parse(text)
    .then(({ stmts }) => sqlFacts(stmts))
    .catch(() => null)
  port.postMessage(facts)
  Atomics.store(answered, 0, 1)
  Atomics.notify(answered, 0)
})
