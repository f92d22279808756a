import { hash } from 'node:crypto'

/** What a page gave: links, and characters of visible text. Counting stops at 100 and 6,000. */
export interface PageYield {
  links: number
  text: number
}

/** What a host's pages usually give. Plain JSON. */
export interface YieldHistory {
  /** Ordinary pages seen, which alone make the usual figures. */
  pages: number
  links: number
  text: number
  /** Links on the last few pages, thin ones included. */
  recent: number
  /** Hashes of the different thin pages seen since the last ordinary one. */
  thin: string[]
}

export interface Judgement {
  history: YieldHistory
  /** One thin page proves nothing. Yield has `collapsed` when several different ones come in a row. */
  verdict: 'ordinary' | 'thin' | 'collapsed'
}

const PAGES_TO_KNOW = 5
const USUAL_WINDOW = 50
const RECENT_WINDOW = 4
const THIN_IN_A_ROW = 3
/** A host whose pages have fewer links than this has no yield to lose. */
const MIN_USUAL_LINKS = 10
/** A page with this much text is content, even with no link: a printable article, a licence. */
const SUBSTANTIAL_TEXT = 1000

const NO_HISTORY: YieldHistory = { pages: 0, links: 0, text: 0, recent: 0, thin: [] }

/** Judges a page that we counted against its host's history. */
export function judgeYield(history: YieldHistory | undefined, url: string, seen: PageYield): Judgement {
  const usual = history ?? NO_HISTORY
  const lostLinks = usual.links >= MIN_USUAL_LINKS && seen.links <= usual.links / 20
  return step(usual, url, seen, lostLinks && seen.text < SUBSTANTIAL_TEXT)
}

/** Judges the number of items that an agent says it parsed. Such counts need a history of their own. */
export function judgeReported(history: YieldHistory | undefined, url: string, items: number): Judgement {
  const usual = history ?? NO_HISTORY
  return step(usual, url, { links: items, text: 0 }, usual.links >= 1 && items === 0)
}

function step(usual: YieldHistory, url: string, seen: PageYield, isFarBelow: boolean): Judgement {
  const recent = average(usual.recent, seen.links, Math.min(usual.pages + 1, RECENT_WINDOW))
  if (isFarBelow && usual.pages >= PAGES_TO_KNOW) {
    // Thin pages stay out of the usual figures, or a block would soon look normal.
    const thin = [...new Set([...usual.thin, hash('sha256', url, 'hex').slice(0, 12)])].slice(-THIN_IN_A_ROW)
    return { history: { ...usual, recent, thin }, verdict: thin.length < THIN_IN_A_ROW ? 'thin' : 'collapsed' }
  }
  const pages = usual.pages + 1
  const window = Math.min(pages, USUAL_WINDOW)
  const links = average(usual.links, seen.links, window)
  const text = average(usual.text, seen.text, window)
  return { history: { pages, links, text, recent, thin: [] }, verdict: 'ordinary' }
}

function average(before: number, value: number, window: number): number {
  return before + (value - before) / window
}
