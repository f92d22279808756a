// The conformance suite imports `fs.globSync`, which came with Node 22, though its server scenarios never call it.
// Loaded with `--import`, this supplies the name, so that the suite runs unchanged on Node 20 as well.
import { register } from 'node:module'
import { isMainThread } from 'node:worker_threads'

const FS = 'export * from "node:fs"; export function globSync() { throw new Error("globSync needs Node 22") }'

if (isMainThread) register(import.meta.url)

export function resolve(specifier, context, next) {
  if (specifier !== 'fs' || !context.parentURL?.includes('/conformance/dist/')) return next(specifier, context)
  return { url: `data:text/javascript,${encodeURIComponent(FS)}`, shortCircuit: true }
}
