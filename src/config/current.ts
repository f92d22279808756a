import type { Config } from './config.js'

/** The config in force. Whoever reads it per request follows a reload with no more ado. */
export class CurrentConfig {
  private readonly watchers = new Set<(config: Config) => void>()

  constructor(private config: Config) {}

  get value(): Config {
    return this.config
  }

  /** If anything cannot take the new config, everything gets the old one back before a request sees either. */
  replace(config: Config): void {
    const before = this.config
    try {
      this.announce(config)
    } catch (error) {
      this.announce(before)
      throw error
    }
  }

  watch(changed: (config: Config) => void): void {
    this.watchers.add(changed)
  }

  /** Something compiled from the config, compiled again when that is replaced. */
  derive<T>(compile: (config: Config) => T): () => T {
    let compiled = compile(this.config)
    this.watch((config) => {
      compiled = compile(config)
    })
    return () => compiled
  }

  private announce(config: Config): void {
    this.config = config
    for (const changed of this.watchers) changed(config)
  }
}
