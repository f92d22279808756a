import JSDOMParser, { type Document, type Element } from '@mozilla/readability/JSDOMParser.js'
import { type Handler, Parser } from 'htmlparser2'
import { oneLine } from './writer.js'

/** These two bound the time and memory that one page can take. Both are round guesses. */
const MAX_ELEMENTS = 100_000
const MAX_OPEN_ELEMENTS = 10_000
/** Unclosed tags can nest a whole page. As in a browser, elements that would lie deeper than this become siblings. */
const MAX_DEPTH = 100
/** Bounds text, addresses and indentation together. The last two can make Markdown far longer than its page. */
const MAX_CHARACTERS = 16_000_000
/** How many characters of indentation are counted for each list item or quotation round a line. */
const INDENT = 4

const INVISIBLE_ELEMENT = /^(?:script|style|template|noscript|noembed|iframe|svg|title|meta|link|base|select)$/
/** For each of these elements, the ancestors that it belongs in, whatever was left unclosed before it. */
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
/** The attributes that Readability or the Markdown needs, other than addresses. */
const KEPT_ATTRIBUTE = /^(?:class|id|role|rel|itemprop|aria-hidden|aria-modal|summary|alt|title|start|(?:col|row)span)$/

type Attributes = Record<string, string | undefined>

interface OpenElement {
  element: Element
  depth: number
  /** How far the enclosing lists and quotations will indent the element's lines. */
  indent: number
  inPre: boolean
}

/** Parses HTML into a document of only what a reader sees, with absolute addresses. Throws once past a limit. */
export function readPage(html: string, url: string): { title: string; document: Document } {
  const builder = new DocumentBuilder(url)
  // Browsers put everything in the body, wherever these tags stand.
  new Parser(builder).end(html.replace(/<\/?(?:html|head|body)(?:\s[^<>]*)?>/gi, ''))
  return { title: oneLine(builder.title ?? ''), document: builder.document }
}

/**
 * Builds the document from the parser's events. Most of a page is scripts, pictures and attributes. No node is made for
 * those, so no later step pays for them.
 */
class DocumentBuilder implements Partial<Handler> {
  readonly document: Document
  title: string | undefined
  private base: string | undefined
  private readonly body: OpenElement
  private readonly open: OpenElement[] = []
  /** The names of the open elements, from the outermost one that is not shown. It is empty in visible content. */
  private readonly invisible: string[] = []
  /** The text since the last tag. The parser gives a text in pieces, one for each entity. */
  private text = ''
  private elements = 0
  private characters = 0

  constructor(private readonly url: string) {
    this.document = new JSDOMParser().parse('<html><head></head><body></body></html>', url)
    this.body = { element: this.document.body, depth: 0, indent: 0, inPre: false }
  }

  onopentag(name: string, attributes: Attributes): void {
    if (this.open.length + this.invisible.length >= MAX_OPEN_ELEMENTS) throw pastLimit(MAX_OPEN_ELEMENTS, 'levels')
    const isNewline = name === 'br' && this.open.at(-1)?.inPre === true
    if (isNewline) this.ontext('\n')
    this.flushText()
    if (name === 'base') this.base ??= resolve(attributes.href, this.url)
    if (isNewline || this.invisible.length > 0 || INVISIBLE_ELEMENT.test(name) || isHidden(attributes))
      this.invisible.push(name)
    else this.enter(this.createElement(name, attributes))
  }

  ontext(text: string): void {
    const { invisible } = this
    if (invisible.length === 0 || (invisible.at(-1) === 'title' && !invisible.includes('svg'))) this.text += text
  }

  onclosetag(): void {
    this.flushText()
    if (this.invisible.pop() === undefined) this.open.pop()
  }

  onend(): void {
    this.flushText()
  }

  private createElement(name: string, attributes: Attributes): Element {
    if (++this.elements > MAX_ELEMENTS) throw pastLimit(MAX_ELEMENTS, 'elements')
    // Readability reads its own serialisation back as XML.
    const element = this.document.createElement(/^[a-z\d]+$/.test(name) ? name : 'span')
    // Readability judges by class and id, and would drop a comment in code, or a manual's section on "pagination".
    const isCode = name !== 'code' && this.open.at(-1)?.inPre === true
    const isTopic = /^h\d$/.test(name) || (name === 'section' && attributes.id !== 'comments')
    for (const key in attributes) {
      const misleads = key === 'id' ? isCode || isTopic : key === 'class' && isCode
      if (KEPT_ATTRIBUTE.test(key) && !misleads) element.setAttribute(key, attributes[key] ?? '')
    }
    if (/visibility:\s*hidden/i.test(attributes.style ?? '')) element.setAttribute('aria-hidden', 'true')
    if (name === 'a') this.setAddress(element, 'href', attributes.href)
    if (name === 'img') this.setAddress(element, 'src', sourceOf(attributes))
    return element
  }

  private setAddress(element: Element, attribute: string, reference: string | undefined): void {
    const address = resolve(reference, this.base ?? this.url)
    if (address === undefined) return
    this.countCharacters(address.length)
    element.setAttribute(attribute, address)
  }

  private enter(element: Element): void {
    const name = element.localName
    const containerName = CONTAINERS.get(name)
    const container = containerName && this.open.findLast((open) => containerName.test(open.element.localName))
    const { element: parent, depth, indent, inPre } = container ?? this.open.at(-1) ?? this.body
    const actualParent = depth < MAX_DEPTH ? parent : parent.parentNode
    actualParent.appendChild(element)
    this.open.push({
      element,
      depth: Math.min(depth + 1, MAX_DEPTH),
      indent: name === 'li' || name === 'blockquote' ? indent + INDENT : indent,
      inPre: inPre || name === 'pre',
    })
  }

  private flushText(): void {
    const { text } = this
    if (text === '') return
    this.text = ''
    if (this.invisible.length > 0) {
      this.title ??= text
      return
    }
    const { element, indent, inPre } = this.open.at(-1) ?? this.body
    const lines = inPre && indent > 0 ? text.split('\n').length : 1
    this.countCharacters(text.length + lines * indent)
    // An open element has a sibling only if that was moved out of it, and the text must come after both.
    const parent = element.nextSibling ? element.parentNode : element
    parent.appendChild(this.document.createTextNode(text))
  }

  private countCharacters(characters: number): void {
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

/** A picture's address. One that a script loads has only a placeholder in `src`. */
function sourceOf(image: Attributes): string | undefined {
  const source = image['data-src'] || image['data-lazy-src'] || image['data-original'] || image.src
  return source || /^\s*([^\s,]+)/.exec(image['data-srcset'] ?? image.srcset ?? '')?.[1]
}

function resolve(reference: string | undefined, base: string): string | undefined {
  const address = reference === undefined ? undefined : URL.parse(reference, base)?.href
  return address !== undefined && LINK_SCHEME.test(address) ? address : undefined
}
