import type { Command } from 'commander'
import type { Amounts } from '../../grants/meters/amount.js'
import { printable } from '../../syntax/printable.js'

/** The options that every command takes. */
export interface Globals {
  config: string
  json?: boolean
}

export function globals(command: Command): Globals {
  return command.optsWithGlobals<Globals>()
}

/** Prints `data` as one line of JSON under `--json`, and otherwise the lines that `render` makes of it. */
export function show<T>(command: Command, data: T, render: (data: T) => string[]): void {
  const lines = globals(command).json ? [JSON.stringify(data)] : render(data)
  if (lines.length > 0) process.stdout.write(`${lines.map(printable).join('\n')}\n`)
}

/** Prints to standard error, which is for the person when standard output is data or belongs to an agent. */
export function printNotice(lines: string[]): void {
  process.stderr.write(`${lines.map(printable).join('\n')}\n`)
}

/** Lays rows out in aligned columns. The first row decides how many columns are padded. */
export function table(rows: (string | undefined)[][]): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(cell ?? '')))
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0),
  )
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join('  ')
      .trimEnd(),
  )
}

/** Formats amounts as `3 calls, 19.99 usd`, or with their limits as `3/10 calls`. */
export function amounts(values: Amounts = {}, of: Amounts = {}): string {
  const parts = Object.entries(values).map(([unit, value]) => {
    if (unit in of) return `${value}/${of[unit]} ${unit}`
    return `${value} ${value === 1 ? unit.replace(/s$/, '') : unit}`
  })
  return parts.join(', ')
}

export function durationText(seconds: number): string {
  if (seconds >= 2 * 86_400) return `${Math.floor(seconds / 86_400)}d`
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)}h ${Math.floor((seconds % 3600) / 60)}m`
  return seconds >= 60 ? `${Math.floor(seconds / 60)}m ${seconds % 60}s` : `${seconds}s`
}

export function isInteractive(): boolean {
  return process.stdin.isTTY === true && process.stderr.isTTY === true
}

/** Reads one line from the person at the terminal. Throws if they press Ctrl-C or Ctrl-D instead. */
export async function ask(question: string): Promise<string> {
  const { createInterface } = await import('node:readline')
  const terminal = createInterface({ input: process.stdin, output: process.stderr })
  return new Promise((resolve, reject) => {
    terminal.on('close', () => reject(new Error('\nStopped; nothing was changed.')))
    terminal.question(question, (answer) => {
      resolve(answer.trim())
      terminal.close()
    })
  })
}
