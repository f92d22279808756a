import JSDOMParser, { type Document, type Element } from '@mozilla/readability/JSDOMParser.js'
import { type Handler, Parser } from 'htmlparser2'
import { oneLine } from './writer.js'

const MAX_ELEMENTS = 100_000
const MAX_OPEN_ELEMENTS = 10_000
/** Unclosed tags can nest a whole page. As in a browser, what lies deeper than this is laid side by side. */
const MAX_DEPTH = 100
/** Of text, addresses and indentation. The last two can make Markdown far longer than its page. */
const MAX_CHARACTERS = 16_000_000
const INDENT = 4

const UNSEEN = /^(?:script|style|template|noscript|noembed|iframe|svg|title|meta|link|base|select)$/
/** Where these belong, whatever was left unclosed before them. */
const CONTAINERS = new Map([
  ['li', /^(?:ul|ol|menu|td)$/],
  ['tbody', /^table$/],
  ['thead', /^table$/],
  ['tfoot', /^table$/],
  ['tr', /^(?:table|thead|tbody|tfoot)$/],
  ['td', /^(?:tr|table)$/],
  ['th', /^(?:tr|table)$/],
])
const LINK_SCHEME = /^(?:https?|mailto|tel|ftp):/
/** Those that Readability or the Markdown has a use for, beside addresses. */
const KEPT_ATTRIBUTE = /^(?:class|id|role|rel|itemprop|aria-hidden|aria-modal|summary|alt|title|start|(?:col|row)span)$/

type Attributes = Record<string, string | undefined>

interface Open {
  element: Element
  depth: number
  /** How far lists and quotations will indent its lines. */
  indent: number
  inPre: boolean
}

export interface ParsedPage {
  title: string
  /** Only what a reader sees, with absolute addresses. */
  document: Document
}

/** Throws as soon as the page is past a limit. */
export function readPage(html: string, url: string): ParsedPage {
  const builder = new Builder(url)
  // Browsers put everything in the body, wherever these tags stand.
  new Parser(builder).end(html.replace(/<\/?(?:html|head|body)(?:\s[^<>]*)?>/gi, ''))
  return { title: oneLine(builder.title ?? ''), document: builder.document }
}

/** Most of a page is scripts, pictures and attributes. No node is made for those, so no later step pays for them. */
class Builder implements Partial<Handler> {
  readonly document: Document
  title: string | undefined
  private base: string | undefined
  private readonly body: Open
  private readonly open: Open[] = []
  /** The open elements from the first that is not shown. */
  private readonly unseen: string[] = []
  /** The parser gives a text in pieces, one for each entity. */
  private text = ''
  private elements = 0
  private characters = 0

  constructor(private readonly url: string) {
    this.document = new JSDOMParser().parse('<html><head></head><body></body></html>', url)
    this.body = { element: this.document.body, depth: 0, indent: 0, inPre: false }
  }

  onopentag(name: string, attributes: Attributes): void {
    if (this.open.length + this.unseen.length >= MAX_OPEN_ELEMENTS) throw pastLimit(MAX_OPEN_ELEMENTS, 'levels')
    const isNewline = name === 'br' && this.open.at(-1)?.inPre === true
    if (isNewline) this.ontext('\n')
    this.endText()
    if (name === 'base') this.base ??= resolve(attributes.href, this.url)
    if (isNewline || this.unseen.length > 0 || UNSEEN.test(name) || isHidden(attributes)) this.unseen.push(name)
    else this.enter(this.elementOf(name, attributes))
  }

  ontext(text: string): void {
    const { unseen } = this
    if (unseen.length === 0 || (unseen.at(-1) === 'title' && !unseen.includes('svg'))) this.text += text
  }

  onclosetag(): void {
    this.endText()
    if (this.unseen.pop() === undefined) this.open.pop()
  }

  onend(): void {
    this.endText()
  }

  private elementOf(name: string, attributes: Attributes): Element {
    if (++this.elements > MAX_ELEMENTS) throw pastLimit(MAX_ELEMENTS, 'elements')
    // Readability reads its own serialisation back as XML.
    const element = this.document.createElement(/^[a-z\d]+$/.test(name) ? name : 'span')
    // Readability would take a comment in code, or a manual's section on "pagination", for the page's furniture.
    const isCode = name !== 'code' && this.open.at(-1)?.inPre === true
    const isTopic = /^h\d$/.test(name) || (name === 'section' && attributes.id !== 'comments')
    for (const key in attributes) {
      const misleads = key === 'id' ? isCode || isTopic : key === 'class' && isCode
      if (KEPT_ATTRIBUTE.test(key) && !misleads) element.setAttribute(key, attributes[key] ?? '')
    }
    if (/visibility:\s*hidden/i.test(attributes.style ?? '')) element.setAttribute('aria-hidden', 'true')
    if (name === 'a') this.link(element, 'href', attributes.href)
    if (name === 'img') this.link(element, 'src', sourceOf(attributes))
    return element
  }

  private link(element: Element, attribute: string, reference: string | undefined): void {
    const address = resolve(reference, this.base ?? this.url)
    if (address === undefined) return
    this.weigh(address.length)
    element.setAttribute(attribute, address)
  }

  private enter(element: Element): void {
    const name = element.localName
    const container = CONTAINERS.get(name)
    const within = container && this.open.findLast((one) => container.test(one.element.localName))
    const { element: parent, depth, indent, inPre } = within ?? this.open.at(-1) ?? this.body
    const holder = depth < MAX_DEPTH ? parent : parent.parentNode
    holder.appendChild(element)
    this.open.push({
      element,
      depth: Math.min(depth + 1, MAX_DEPTH),
      indent: name === 'li' || name === 'blockquote' ? indent + INDENT : indent,
      inPre: inPre || name === 'pre',
    })
  }

  private endText(): void {
    const { text } = this
    if (text === '') return
    this.text = ''
    if (this.unseen.length > 0) {
      this.title ??= text
      return
    }
    const { element, indent, inPre } = this.open.at(-1) ?? this.body
    const lines = inPre && indent > 0 ? text.split('\n').length : 1
    this.weigh(text.length + lines * indent)
    // An open element has a sibling only if that was moved out of it, and the text must come after both.
    const parent = element.nextSibling ? element.parentNode : element
    parent.appendChild(this.document.createTextNode(text))
  }

  private weigh(characters: number): void {
    this.characters += characters
    if (this.characters > MAX_CHARACTERS) throw pastLimit(MAX_CHARACTERS, 'characters')
  }
}

function pastLimit(limit: number, unit: string): RangeError {
  return new RangeError(`it is past the limit of ${limit.toLocaleString('en')} ${unit}`)
}

function isHidden({ hidden, id, style = '' }: Attributes): boolean {
  // React streams a page's content in hidden elements whose ids start so.
  if (hidden !== undefined && hidden !== 'until-found' && !id?.startsWith('S:')) return true
  return /display:\s*none/i.test(style)
}

/** A picture that a script loads has a stand-in for its `src`. */
function sourceOf(image: Attributes): string | undefined {
  const source = image['data-src'] || image['data-lazy-src'] || image['data-original'] || image.src
  return source || /^\s*([^\s,]+)/.exec(image['data-srcset'] ?? image.srcset ?? '')?.[1]
}

function resolve(reference: string | undefined, base: string): string | undefined {
  const address = reference === undefined ? undefined : URL.parse(reference, base)?.href
  return address !== undefined && LINK_SCHEME.test(address) ? address : undefined
}
