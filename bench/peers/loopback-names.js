// Loaded into a gateway with --import: every name resolves to 127.0.0.1, so one origin can play any number of hosts.
import dns from 'node:dns/promises'
import { syncBuiltinESMExports } from 'node:module'

Object.assign(dns, { lookup: async () => [{ address: '127.0.0.1', family: 4 }] })
syncBuiltinESMExports()
