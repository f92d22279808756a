// Takes the secrets out of imported settings, and leaves variables in their place.
import {
  AUTH_SCHEME,
  hasKeyShape,
  mayBeSecret,
  plainlyHoldsSecret,
  URL_CREDENTIALS,
} from '../../config/secret-forms.js'
import { isSecretName } from '../../redaction/secret-names.js'
import { hintsAtSecret, isHarmless } from '../../sandbox/secret-heuristics.js'

const VARIABLE = /((?<!\$)\$\{\w+(?::-[^}]*)?\})/

export class SecretExtractor {
  /** By the variable that stands for each. */
  readonly secrets = new Map<string, string>()

  /** The value of a variable or a header. Unless it is plainly harmless, it is taken for a secret. */
  setting(server: string, name: string, value: string): string {
    if (VARIABLE.test(value)) return this.besideVariables(server, name, value)
    if (isHarmless(name, value)) return value
    if (!hintsAtSecret(name) && /^https?:\/\/\S+$/.test(value)) return this.url(server, value, name)
    if (!hintsAtSecret(name) && !mayBeSecret(value)) return value
    const scheme = AUTH_SCHEME.exec(value)?.[0] ?? ''
    return scheme + this.keep(server, name, value.slice(scheme.length))
  }

  /** A command's arguments. Here a secret has to show itself: by its flag, its URL, or its look. */
  arguments(server: string, words: string[]): string[] {
    return words.map((word, index) => {
      if (VARIABLE.test(word)) return this.besideVariables(server, 'argument', word)
      const flag = /^--?([\w-]+)$/.exec(words[index - 1] ?? '')?.[1] ?? ''
      if (hintsAtSecret(flag) && !word.startsWith('-')) return this.setting(server, flag, word)
      if (/^[a-z][\w+]*:\/\/\S+$/i.test(word)) return this.url(server, word, 'url')
      const [, name = '', joint, value = ''] = /^([\w-]+)(=|: ?)(.+)$/s.exec(word) ?? []
      if (hintsAtSecret(name)) return name + joint + this.setting(server, name, value)
      if (joint === '=') return name + joint + this.arguments(server, [value]).join('')
      return plainlyHoldsSecret(word) ? this.keep(server, flag || 'argument', word) : word
    })
  }

  /** The password, and any part of the path or the query that is named or looks like a secret. */
  url(server: string, url: string, name: string): string {
    if (URL_CREDENTIALS.test(url) && !VARIABLE.test(url)) return this.keep(server, name, url)
    return url
      .replace(/(?<=[?&])([^=&]+)=([^&#]+)/g, (pair, key, value) =>
        (hintsAtSecret(key) || hasKeyShape(value)) && !VARIABLE.test(value)
          ? `${key}=${this.keep(server, key, value)}`
          : pair,
      )
      .replace(/(?<=\/)[^/?#@]+(?=[/?#@]|$)/g, (part) =>
        hasKeyShape(part) && !part.includes('.') ? this.keep(server, name, part) : part,
      )
  }

  private besideVariables(server: string, name: string, text: string): string {
    const parts = text.split(VARIABLE)
    return parts
      .map((part) => (!VARIABLE.test(part) && plainlyHoldsSecret(part) ? this.keep(server, name, part) : part))
      .join('')
  }

  /** The name says that it is a secret, so the gateway treats it as one wherever it stands. */
  private keep(server: string, name: string, secret: string): string {
    const stem = secretVariable(`MCP_${server}_${name}`)
    let variable = stem
    for (let nth = 2; (this.secrets.get(variable) ?? secret) !== secret; nth++)
      variable = stem.replace('MCP', `MCP${nth}`)
    this.secrets.set(variable, secret.replaceAll('$${', '${'))
    return `\${${variable}}`
  }
}

export function secretVariable(name: string): string {
  const variable = name
    .toUpperCase()
    .replace(/[\W_]+/g, '_')
    .replace(/^(?=\d)/, '_')
  return isSecretName(variable) ? variable : `${variable}_SECRET`
}
