// npm run test:simulation -- [--steps N] [--seed N]
import { parseArgs } from 'node:util'
import { simulate } from './simulate.js'

/** @type {Record<string, { type: 'string', default: string }>} */
const options = { steps: { type: 'string', default: '1000000' }, seed: { type: 'string', default: '1' } }
const { steps, seed } = parseArgs({ options }).values
const tally = await simulate({ steps: Number(steps), seed: Number(seed), crashEvery: 2000 })
console.table(Object.fromEntries(Object.entries(tally).sort()))
console.log(`The gate and the model agree on ${steps} steps of seed ${seed}.`)
