// Each command's file loads what is heavy only when the command runs, so that `--help` answers at once.
import { createRequire } from 'node:module'
import { Command } from 'commander'
import { addApprovals } from './approvals.js'
import { addCa } from './ca.js'
import { addCheck } from './check.js'
import { addConsole } from './console.js'
import { addContracts } from './contracts.js'
import { addDemo } from './demo.js'
import { addEnv } from './env.js'
import { addExplain } from './explain.js'
import { addGrant } from './grant.js'
import { addHosts } from './hosts.js'
import { addInit } from './init.js'
import { addLedger } from './ledger.js'
import { addMcp } from './mcp.js'
import { addReload } from './reload.js'
import { addRun } from './run.js'
import { addServe } from './serve.js'
import { addStore } from './store.js'
import { addSuggest } from './suggest.js'
import { addUser } from './user.js'

const { version, description } = createRequire(import.meta.url)('../../package.json')

export function createProgram(): Command {
  const program = new Command('metegate')
    .description(description)
    .version(version)
    .option('-c, --config <file>', 'the config file', process.env.METEGATE_CONFIG ?? 'metegate.yaml')
    .option('--json', 'print JSON')
    .configureHelp({ showGlobalOptions: true })

  addDemo(program)
  addInit(program)
  addRun(program)
  addEnv(program)
  addServe(program)
  addCheck(program)
  addReload(program)
  addExplain(program)
  addSuggest(program)
  addGrant(program)
  addApprovals(program)
  addContracts(program)
  addUser(program)
  addLedger(program)
  addStore(program)
  addConsole(program)
  addHosts(program)
  addCa(program)
  addMcp(program)

  return program
}
