// The program that checks a project's files in place of a `run` that was killed. `host-file-guard.ts` starts it.
// The sandbox has ended by now: `--die-with-parent` kills it with `run`, which takes far less time than starting Node.
import { readFileSync } from 'node:fs'
import { deserialize } from 'node:v8'
import { type FilesAtStart, setAsideUnsafeFiles } from './host-file-check.js'

const atStart: FilesAtStart = deserialize(readFileSync(0))
setAsideUnsafeFiles(atStart)
