// The built-in prices do not say how much output a model can make, and a provider rejects a cap above that. So the cap
// that the door inserts comes from this table, unless the config states `max_output`.
import type { ModelPrice } from './price.js'

/** It leaves a reasoning model room to think, and is a quarter of what the largest models could be billed for. */
const MODERN_CAP = 32_000
/** Every model accepts this cap. */
const SAFE_CAP = 4096
/** Stands for the output of a call that cannot be capped. No known model makes more. */
const LARGEST_OUTPUT = 128_000

/** The first match counts. A name may start with its maker's, as at OpenRouter. */
const CAPS: [RegExp, number][] = [
  [/gpt-4o-2024-05-13|claude-3-(haiku|sonnet|opus)/, SAFE_CAP],
  [/gpt-4o|gpt-[\d.-]*chat|gpt-audio|gpt-4\.5/, 16_384],
  [/gemini-(1\.5|2\.0)|claude-3[.-]5|deepseek/, 8192],
  [
    /gpt-(4\.1|[5-9]|oss)|(^|\/)(o\d|codex)|gemini-([2-9]|(flash|pro)[a-z-]*-latest)|claude-(3[.-]7|[a-z]+-\d)/,
    MODERN_CAP,
  ],
]

/** The cap for a request that has none. */
export function insertedCap(model: string, { config }: ModelPrice): number {
  return config.max_output ?? CAPS.find(([family]) => family.test(config.like ?? model))?.[1] ?? SAFE_CAP
}

/** The most output of a call that cannot be capped. */
export function largestOutput({ config }: ModelPrice): number {
  return config.max_output ?? LARGEST_OUTPUT
}
