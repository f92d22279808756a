import type { Command } from 'commander'
import type { ApprovalView } from '../../api/views.js'
import { statementToSign } from '../../grants/attestation/approval.js'
import { callAdmin } from '../connect/admin-client.js'
import { amounts, show, table } from '../terminal/output.js'

export function addApprovals(program: Command): void {
  const approvals = program.command('approvals').description('see and decide what waits for approval')

  approvals
    .command('list')
    .description('list pending approvals')
    .action(async (_, command: Command) => {
      const pending = await callAdmin<ApprovalView[]>(command, 'GET', '/v1/approvals')
      show(command, pending, () =>
        pending.length > 0 ? pending.flatMap((one) => [...approvalLines(one), '']) : ['Nothing is pending.'],
      )
    })

  for (const verdict of ['approve', 'deny'] as const) {
    approvals
      .command(`${verdict} <id>`)
      .description(`${verdict} a request`)
      .option('--reason <text>', verdict === 'deny' ? 'why; the agent sees it' : 'why, for the ledger')
      .option('--key <file>', 'your Ed25519 private key, if you are a user who signs')
      .action(async (id: string, { reason, key }: { reason?: string; key?: string }, command: Command) => {
        const path = `/v1/approvals/${encodeURIComponent(id)}`
        const signature = key && (await sign(statementToSign(await callAdmin(command, 'GET', path), verdict), key))
        show(
          command,
          await callAdmin<ApprovalView>(command, 'POST', `${path}/${verdict}`, { reason, signature }),
          approvalLines,
        )
      })
  }
}

async function sign(statement: string, keyFile: string): Promise<string> {
  const crypto = await import('node:crypto')
  const { readText } = await import('../../config/source.js')
  const key = readText(keyFile)
  try {
    return crypto.sign(null, Buffer.from(statement), key).toString('base64')
  } catch (cause) {
    throw new Error(`${keyFile} is not an unencrypted Ed25519 private key in PEM.`, { cause })
  }
}

function approvalLines(approval: ApprovalView): string[] {
  const { id, kind, status, agent, task, grant, operation, target, earlier, budget, allowance = '' } = approval
  const rows = [
    ['agent', `${agent}, task ${task}${grant === undefined ? '' : ` (${grant})`}`],
    ['purpose', approval.purpose],
    ['call', operation && `${operation} ${target}`],
    ['headers', JSON.stringify(approval.headers)],
    ['arguments', JSON.stringify(approval.args)],
    ['cost', amounts(approval.cost)],
    ['renews', approval.renews?.map((one) => `${one.action} ${one.allowance}`).join(', ')],
    ['reason', approval.reason],
    ['left', amounts(approval.remaining, budget?.allowances[allowance]?.of)],
    ['earlier', earlier && `the same call at ${earlier.time}; its outcome: ${earlier.state}`],
    ['note', approval.notes.join(' ')],
    ['needs', approval.needs.map(({ who, votes, quorum }) => `${who} (${votes} of ${quorum})`).join(', ')],
    ['expires', approval.expires_at],
  ]
  return [`${id}  ${kind}, ${status}`, ...table(rows.filter(([, value]) => value)).map((line) => `  ${line}`)]
}
