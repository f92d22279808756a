import type { Command } from 'commander'
import type { ApprovalDetails } from '../../api/admin/approval-details.js'
import { statementToSign } from '../../grants/attestation/approval.js'
import { AdminClient, callAdmin } from '../connect/admin-client.js'
import { amounts, show, table } from '../terminal/output.js'

const KEY_HELP = 'your Ed25519 private key, if you are a user who signs'

interface VoteFlags {
  reason?: string
  key?: string
}

export function addApprovals(program: Command): void {
  const approvals = program.command('approvals').description('see and decide what waits for approval')

  approvals
    .command('list')
    .description('list pending approvals, first those that await your vote')
    .action(async (_, command: Command) => {
      const admin = await AdminClient.require(command)
      const listed = [...(await pendingFor(admin, 'you')), ...(await pendingFor(admin, 'others'))]
      // A vote between the two reads can put an approval in both.
      const pending = [...new Map(listed.map((approval) => [approval.id, approval])).values()]
      show(command, pending, () =>
        pending.length > 0 ? pending.flatMap((one) => [...approvalLines(one), '']) : ['Nothing is pending.'],
      )
    })

  approvals
    .command('watch')
    .description('show each request as it comes, and take one key to decide it')
    .option('--key <file>', KEY_HELP)
    .action(async ({ key }: VoteFlags, command: Command) => {
      const { ApprovalWatch } = await import('../terminal/approval-watch.js')
      await new ApprovalWatch(command, {
        list: (admin, count) => pendingFor(admin, 'you', count),
        display: (approval) => show(command, approval, approvalLines),
        vote: ({ id }, verdict) => vote(command, id, verdict, { key }),
      }).run()
    })

  for (const verdict of ['approve', 'deny'] as const) {
    approvals
      .command(`${verdict} <id>`)
      .description(`${verdict} a request`)
      .option('--reason <text>', verdict === 'deny' ? 'why; the agent sees it' : 'why, for the ledger')
      .option('--key <file>', KEY_HELP)
      .action(async (id: string, options: VoteFlags, command: Command) => {
        show(command, await vote(command, id, verdict, options), approvalLines)
      })
  }
}

async function vote(
  command: Command,
  id: string,
  verdict: 'approve' | 'deny',
  { reason, key }: VoteFlags,
): Promise<ApprovalDetails> {
  const path = `/v1/approvals/${encodeURIComponent(id)}`
  const signature = key && (await sign(statementToSign(await callAdmin(command, 'GET', path), verdict), key))
  return callAdmin(command, 'POST', `${path}/${verdict}`, { reason, signature })
}

/** Reads the oldest `limit` pending approvals, or all of them. It stops at a page that brings nothing new. */
async function pendingFor(admin: AdminClient, awaiting: 'you' | 'others', limit?: number): Promise<ApprovalDetails[]> {
  const all: ApprovalDetails[] = []
  while (all.length < (limit ?? Infinity)) {
    const after = all.at(-1)?.id
    const page = await admin.call<ApprovalDetails[]>('GET', '/v1/approvals', { awaiting, after, limit })
    if (page.length === 0 || page.some(({ id }) => id === after)) break
    all.push(...page)
  }
  return all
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

function approvalLines(approval: ApprovalDetails): string[] {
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
    ['warning', approval.shortfall && shortfallText(approval.shortfall)],
    ['earlier', earlier && `the same call at ${earlier.time}; its outcome: ${earlier.state}`],
    ['note', approval.notes.join(' ')],
    ['needs', approval.needs.map(({ who, votes, quorum }) => `${who} (${votes} of ${quorum})`).join(', ')],
    ['expires', approval.expires_at],
  ]
  return [`${id}  ${kind}, ${status}`, ...table(rows.filter(([, value]) => value)).map((line) => `  ${line}`)]
}

function shortfallText({ unit, left, needed, others }: NonNullable<ApprovalDetails['shortfall']>): string {
  const rest = others === undefined ? 'so it would be refused' : `and other open requests need ${others}`
  return `this needs ${needed} ${unit} of the ${left} that are left, ${rest}`
}
