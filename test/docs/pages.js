import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'

/** A block that calls one of these needs a package registry, containers or a cluster, and is not run. */
const ELSEWHERE = /^(npm|docker|kubectl) /m

const inside = (dir) => readdirSync(dir, { recursive: true }).map((name) => join(dir, name))
const files = [...readdirSync('.'), ...inside('docs'), ...inside('examples')]
export const pages = files.filter((name) => name.endsWith('.md'))
export const read = (page) => readFileSync(page, 'utf8')

export function blocksOf(page, ...languages) {
  const blocks = [...read(page).matchAll(/^```(\w*)\n(.*?)^```/gms)].map(([, language, text]) => ({ language, text }))
  return blocks.filter(({ language }) => languages.includes(language))
}

/** In order. In a `console` block each follows a `$`, and is followed by what it `prints`. */
export function commandsOf(page) {
  return blocksOf(page, 'sh', 'console').flatMap(({ language, text }) => {
    if (language === 'console') {
      return [...text.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm)].map(([, line, prints]) => ({ line, prints }))
    }
    const lines = ELSEWHERE.test(text) ? [] : text.replaceAll('\\\n', '').split('\n')
    return lines.filter((line) => /^[^#]/.test(line)).map((line) => ({ line, prints: undefined }))
  })
}
