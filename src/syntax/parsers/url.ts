import { isIPv4 } from 'node:net'

const DEFAULT_PORTS = new Map(Object.entries({ http: 80, https: 443, ws: 80, wss: 443, ftp: 21 }))
/** Libraries disagree about the host of a URL that has one of these before its path, or a second `@` there. */
const AMBIGUOUS_AUTHORITY = /^[^/]*\/\/[^/?#]*([\\ ]|@[^/?#]*@)/
const WRITTEN_HOST = /\/\/(?:[^/?#]*@)?([^:/?#]*)/

export interface UrlFacts {
  scheme: string
  host: string
  /** This is the scheme's default if the URL names none, and 0 if the scheme has none. */
  port: bigint
  path: string
}

/** Throws if the text is not an absolute URL, or if another library could find another host in it. */
export function urlFacts(text: string): UrlFacts {
  const { protocol, hostname, port, pathname } = new URL(text)
  const scheme = protocol.slice(0, -1)
  const isLoose = hostname !== '' && !/^[a-z][a-z\d+.-]*:\/\/[^/]/i.test(text)
  // `010.0.0.1` is 8.0.0.1 here, and 10.0.0.1 to a library that does not read octal.
  const isRespelled = isIPv4(hostname) && WRITTEN_HOST.exec(text)?.[1] !== hostname
  if (isLoose || isRespelled || /^[^?#]*\\|\p{Cc}/u.test(text) || AMBIGUOUS_AUTHORITY.test(text)) {
    throw new Error('a URL that can be read in two ways')
  }
  const host = hostname.toLowerCase().replace(/\.$/, '')
  return { scheme, host, port: BigInt(port || DEFAULT_PORTS.get(scheme) || 0), path: pathname }
}
