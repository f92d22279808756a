import { setTimeout } from 'node:timers/promises'
import { styleText } from 'node:util'
import type { Command } from 'commander'
import { printable } from '../../syntax/printable.js'
import { globals } from '../terminal/output.js'

/** The pause after each step on a terminal, for reading it. Longer text gets a multiple of it. */
const PAUSE_MS = 220
const ACTION_WIDTH = 38

const MARKS = { passed: ['✓', 'green'], refused: ['✗', 'red'], held: ['…', 'yellow'], person: ['●', 'cyan'] } as const

type StepMark = keyof typeof MARKS

/** Prints the demo. On a terminal it has colour, and goes at a pace that a person can follow. */
export class Narrator {
  private readonly json: boolean
  readonly paced: boolean
  private chapters = 0

  constructor(command: Command) {
    this.json = globals(command).json === true
    this.paced = process.stdout.isTTY === true && !this.json
  }

  async chapter(title: string, about: string): Promise<void> {
    const heading = this.styled('bold', `${++this.chapters}. ${title}`)
    await this.print({ chapter: title }, ['', heading, this.styled('dim', `   ${about}`), ''], 3)
  }

  async step(mark: StepMark, action: string, result: string): Promise<void> {
    const [sign, colour] = MARKS[mark]
    const shown = mark === 'passed' ? printable(result) : this.styled(colour, printable(result))
    const line = `   ${this.styled(colour, sign)} ${printable(action).padEnd(ACTION_WIDTH)} ${shown}`
    await this.print({ mark, action, result }, [line], 1)
  }

  /** `data` stands in for the lines under `--json`. */
  async say(lines: string[], data: object = { text: lines.join('\n') }): Promise<void> {
    await this.print(data, lines.map(printable), 2)
  }

  private async print(data: object, lines: string[], pauses: number): Promise<void> {
    process.stdout.write(`${this.json ? JSON.stringify(data) : lines.join('\n')}\n`)
    if (this.paced) await setTimeout(pauses * PAUSE_MS)
  }

  private styled(style: Parameters<typeof styleText>[0], text: string): string {
    return this.paced && process.stdout.hasColors() ? styleText(style, text) : text
  }
}
