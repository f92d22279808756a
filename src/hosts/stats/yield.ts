// A page's yield is how much content it has. When a host's pages suddenly yield far less than usual, the host is
// probably serving block pages with a status of 200.
import { hash } from 'node:crypto'

/** A page's number of links, and its characters of visible text. Counting stops at 100 links and 6,000 characters. */
export interface PageYield {
  links: number
  text: number
}

/** The usual yield of a host's pages, as moving averages. It is stored as JSON. */
export interface YieldHistory extends PageYield {
  /** The number of ordinary pages seen. Only those count towards `links` and `text`. */
  pages: number
  /** The average number of links on the last few pages, thin ones included. */
  recent: number
  /** Hashes of the different thin pages seen since the last ordinary one. */
  thin: string[]
}

export interface Judgement {
  history: YieldHistory
  /** One thin page proves nothing. The yield has `collapsed` when several different thin pages come in a row. */
  verdict: 'ordinary' | 'thin' | 'collapsed'
}

/** No page is called thin until this many ordinary ones have been seen. All the values here are round guesses. */
const MIN_PAGES_SEEN = 5
// The windows of the two moving averages, in pages.
const USUAL_WINDOW = 50
const RECENT_WINDOW = 4
const THIN_PAGES_TO_COLLAPSE = 3
/** If a host's pages usually have fewer links than this, a page without links is no sign of a block. */
const MIN_USUAL_LINKS = 10
/** A page with this much text is content even if it has no link, such as a printable article or a licence. */
const SUBSTANTIAL_TEXT = 1000

const NO_HISTORY: YieldHistory = { pages: 0, links: 0, text: 0, recent: 0, thin: [] }

/** Compares a page that the gateway has counted with its host's history, and adds the page to that history. */
export function judgeYield(history: YieldHistory | undefined, url: string, seen: PageYield): Judgement {
  const usual = history ?? NO_HISTORY
  const lostLinks = usual.links >= MIN_USUAL_LINKS && seen.links <= usual.links / 20
  return addPage(usual, url, seen, lostLinks && seen.text < SUBSTANTIAL_TEXT)
}

/**
 * Like `judgeYield`, for the number of items that an agent says it parsed. Those counts have a history of their own.
 */
export function judgeReported(history: YieldHistory | undefined, url: string, items: number): Judgement {
  const usual = history ?? NO_HISTORY
  return addPage(usual, url, { links: items, text: 0 }, usual.links >= 1 && items === 0)
}

function addPage(usual: YieldHistory, url: string, seen: PageYield, isFarBelow: boolean): Judgement {
  const recent = movingAverage(usual.recent, seen.links, Math.min(usual.pages + 1, RECENT_WINDOW))
  if (isFarBelow && usual.pages >= MIN_PAGES_SEEN) {
    // Thin pages are kept out of the usual averages, or a block would soon look normal.
    const thin = [...new Set([...usual.thin, hash('sha256', url, 'hex').slice(0, 12)])].slice(-THIN_PAGES_TO_COLLAPSE)
    return { history: { ...usual, recent, thin }, verdict: thin.length < THIN_PAGES_TO_COLLAPSE ? 'thin' : 'collapsed' }
  }
  const pages = usual.pages + 1
  const window = Math.min(pages, USUAL_WINDOW)
  const links = movingAverage(usual.links, seen.links, window)
  const text = movingAverage(usual.text, seen.text, window)
  return { history: { pages, links, text, recent, thin: [] }, verdict: 'ordinary' }
}

function movingAverage(before: number, value: number, window: number): number {
  return before + (value - before) / window
}
