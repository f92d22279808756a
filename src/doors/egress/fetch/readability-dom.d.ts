// The light DOM that comes with Readability, and that Firefox runs it on. These are the parts that we use.
declare module '@mozilla/readability/JSDOMParser.js' {
  interface Node {
    readonly parentNode: Element
    readonly nextSibling: Node | null
    readonly textContent: string
  }

  export interface Text extends Node {
    readonly localName: null
  }

  export interface Element extends Node {
    readonly localName: string
    readonly childNodes: (Element | Text)[]
    readonly children: Element[]
    readonly innerHTML: string
    appendChild(child: Element | Text): void
    remove(): void
    getAttribute(name: string): string | undefined
    setAttribute(name: string, value: string): void
    getElementsByTagName(name: string): Element[]
  }

  export interface Document {
    readonly body: Element
    createElement(name: string): Element
    createTextNode(text: string): Text
  }

  export default class JSDOMParser {
    /** Reads only well-formed XML. */
    parse(xml: string, url: string): Document
  }
}
