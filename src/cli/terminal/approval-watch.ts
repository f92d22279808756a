// `metegate approvals watch`: shows the oldest request that awaits this user, and takes one key for it.

import { setTimeout } from 'node:timers/promises'
import type { Command } from 'commander'
import type { ApprovalDetails } from '../../api/admin/approval-details.js'
import { messageOf } from '../../syntax/messages.js'
import { AdminClient, Unavailable } from '../connect/admin-client.js'
import { printNotice } from './output.js'

const POLL_MS = 300
/** After a request is decided elsewhere, keys are dropped for this long, since they were meant for that request. */
const SWITCH_PAUSE_MS = 1500
const PROMPT = 'y approves, n denies, s skips, q quits'

type Answer = 'approve' | 'deny' | 'skip'
const CHOICES: Record<string, Answer> = { y: 'approve', n: 'deny', s: 'skip' }
/** The last two are Ctrl-C and Ctrl-D, which a terminal in raw mode sends as keys. */
const QUIT_KEYS = ['q', '\x03', '\x04']

interface ApprovalActions {
  /** The oldest `count` pending approvals that lack this user's vote. */
  list(admin: AdminClient, count: number): Promise<ApprovalDetails[]>
  display(approval: ApprovalDetails): void
  vote(approval: ApprovalDetails, verdict: 'approve' | 'deny'): Promise<ApprovalDetails>
}

export class ApprovalWatch {
  private skipped = new Set<string>()
  private hasQuit = false
  /** This is set only while a request is shown, so a key that was typed ahead decides nothing. */
  private onChoice: ((choice: Answer | undefined) => void) | undefined

  constructor(
    private readonly command: Command,
    private readonly actions: ApprovalActions,
  ) {}

  async run(): Promise<void> {
    const { stdin } = process
    if (stdin.isTTY) stdin.setRawMode(true)
    stdin.setEncoding('utf8').on('data', (keys: string) => this.onKeys(keys))
    stdin.on('end', () => this.onKeys('q'))
    printNotice(['Waiting for requests. q quits.'])
    try {
      while (!this.hasQuit) {
        const next = (await this.pending())?.find(({ id }) => !this.skipped.has(id))
        if (next === undefined) await setTimeout(POLL_MS)
        else await this.decide(next)
      }
    } finally {
      if (stdin.isTTY) stdin.setRawMode(false)
      stdin.destroy()
    }
  }

  /** Several keys at once are pasted text, or the sequence of a key such as an arrow. */
  private onKeys(keys: string): void {
    const key = keys.replace(/[\r\n]+$/, '')
    const choice = key.length === 1 ? CHOICES[key] : undefined
    this.hasQuit ||= QUIT_KEYS.includes(key)
    if (this.hasQuit || choice !== undefined) this.onChoice?.(choice)
  }

  private async decide(approval: ApprovalDetails): Promise<void> {
    const chosen = new Promise<Answer | undefined>((resolve) => {
      this.onChoice = resolve
    })
    this.actions.display(approval)
    printNotice([PROMPT])
    const choice = await this.whilePending(approval.id, chosen)
    this.onChoice = undefined
    if (this.hasQuit) return
    if (choice === undefined) {
      printNotice([`${approval.id} no longer waits for you.`, ''])
      return await setTimeout(SWITCH_PAUSE_MS)
    }
    try {
      const status = choice === 'skip' ? 'skipped' : (await this.actions.vote(approval, choice)).status
      printNotice([`${approval.id} is ${status === 'used' ? 'approved' : status}.`, ''])
    } catch (error) {
      printNotice([`Your vote was not taken. ${messageOf(error)}`, ''])
    }
    if (choice === 'skip') this.skipped.add(approval.id)
  }

  /** Gives the choice, or undefined if the approval is decided elsewhere or lapses first. */
  private async whilePending(id: string, chosen: Promise<Answer | undefined>): Promise<Answer | undefined> {
    for (;;) {
      const choice = await Promise.race([chosen, setTimeout(POLL_MS, undefined)])
      if (choice !== undefined || this.hasQuit) return choice
      const isGone = (await this.pending())?.every((approval) => approval.id !== id)
      if (isGone) return undefined
    }
  }

  /**
   * Reads only as far as the first request that has not been skipped, since thousands may wait. Gives undefined while no
   * gateway answers. One that a run starts comes and goes with its runs.
   */
  private async pending(): Promise<ApprovalDetails[] | undefined> {
    try {
      const admin = await AdminClient.find(this.command)
      const pending = admin && (await this.actions.list(admin, this.skipped.size + 1))
      if (pending) this.skipped = new Set(pending.map(({ id }) => id).filter((id) => this.skipped.has(id)))
      return pending
    } catch (error) {
      if (error instanceof Unavailable) return undefined
      throw error
    }
  }
}
