#!/usr/bin/env node
import { messageOf } from '../syntax/messages.js'
import { printable } from '../syntax/printable.js'
import { createProgram } from './program.js'

process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error
  process.exit(0)
})

try {
  await createProgram().parseAsync()
} catch (error) {
  console.error(messageOf(error).split('\n').map(printable).join('\n'))
  process.exitCode = 1
}
