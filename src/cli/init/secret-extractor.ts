// Takes the secrets out of imported settings.
import {
  AUTH_SCHEME,
  hasKeyShape,
  mayBeSecret,
  plainlyHoldsSecret,
  URL_CREDENTIALS,
} from '../../config/secret-forms.js'
import { isSecretName } from '../../redaction/secret-names.js'
import { hintsAtSecret, isHarmless } from '../../sandbox/secret-heuristics.js'

/** A reference to a variable, as the config writes it. */
const VARIABLE = /((?<!\$)\$\{\w+(?::-[^}]*)?\})/

/** Each method returns its input with a variable in place of each secret, and keeps the secret in `secrets`. */
export class SecretExtractor {
  /** The secrets that were taken out, by the variable that stands for each. */
  readonly secrets = new Map<string, string>()

  /** Handles the value of a variable or a header. Unless the value is plainly harmless, it counts as a secret. */
  setting(server: string, name: string, value: string): string {
    if (VARIABLE.test(value)) return this.aroundVariables(server, name, value)
    if (isHarmless(name, value)) return value
    if (!hintsAtSecret(name) && /^https?:\/\/\S+$/.test(value)) return this.url(server, value, name)
    if (!hintsAtSecret(name) && !mayBeSecret(value)) return value
    const scheme = AUTH_SCHEME.exec(value)?.[0] ?? ''
    return scheme + this.extract(server, name, value.slice(scheme.length))
  }

  /** Handles a command's arguments. One counts as a secret only if its flag, its URL or its form shows that. */
  arguments(server: string, words: string[]): string[] {
    return words.map((word, index) => {
      if (VARIABLE.test(word)) return this.aroundVariables(server, 'argument', word)
      const flag = /^--?([\w-]+)$/.exec(words[index - 1] ?? '')?.[1] ?? ''
      if (hintsAtSecret(flag) && !word.startsWith('-')) return this.setting(server, flag, word)
      if (/^[a-z][\w+]*:\/\/\S+$/i.test(word)) return this.url(server, word, 'url')
      const [, name = '', separator, value = ''] = /^([\w-]+)(=|: ?)(.+)$/s.exec(word) ?? []
      if (hintsAtSecret(name)) return name + separator + this.setting(server, name, value)
      if (separator === '=') return name + separator + this.arguments(server, [value]).join('')
      return plainlyHoldsSecret(word) ? this.extract(server, flag || 'argument', word) : word
    })
  }

  /** Handles a URL: its password, and any part of its path or query that is named or looks like a secret. */
  url(server: string, url: string, name: string): string {
    if (URL_CREDENTIALS.test(url) && !VARIABLE.test(url)) return this.extract(server, name, url)
    return url
      .replace(/(?<=[?&])([^=&]+)=([^&#]+)/g, (pair, key, value) =>
        (hintsAtSecret(key) || hasKeyShape(value)) && !VARIABLE.test(value)
          ? `${key}=${this.extract(server, key, value)}`
          : pair,
      )
      .replace(/(?<=\/)[^/?#@]+(?=[/?#@]|$)/g, (part) =>
        hasKeyShape(part) && !part.includes('.') ? this.extract(server, name, part) : part,
      )
  }

  private aroundVariables(server: string, name: string, text: string): string {
    const parts = text.split(VARIABLE)
    return parts
      .map((part) => (!VARIABLE.test(part) && plainlyHoldsSecret(part) ? this.extract(server, name, part) : part))
      .join('')
  }

  /** The variable gets a name that says "secret", so that the gateway treats it as one wherever it stands. */
  private extract(server: string, name: string, secret: string): string {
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
