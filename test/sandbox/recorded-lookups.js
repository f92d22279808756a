// Loaded into a gateway with --import: every name resolves to 127.0.0.1, and is added to the file that LOOKUPS names.
import '../../bench/peers/loopback-names.js'
import dns from 'node:dns/promises'
import { appendFileSync } from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'

const { lookup } = dns
Object.assign(dns, {
  lookup(name, options) {
    appendFileSync(process.env.LOOKUPS, `${name}\n`)
    return lookup(name, options)
  },
})
syncBuiltinESMExports()
