import type { Config } from './config.js'

/** Holds the config in force. Code that reads `value` for each request follows a reload without watching for one. */
export class CurrentConfig {
  private readonly watchers = new Set<(config: Config) => void>()

  constructor(private config: Config) {}

  get value(): Config {
    return this.config
  }

  /** Puts a new config in force. If any watcher throws, all get the old one back before a request sees either. */
  replace(config: Config): void {
    const before = this.config
    try {
      this.apply(config)
    } catch (error) {
      this.apply(before)
      throw error
    }
  }

  watch(changed: (config: Config) => void): void {
    this.watchers.add(changed)
  }

  /** Compiles something from the config, now and after each reload. The function returned gives the latest result. */
  derive<T>(compile: (config: Config) => T): () => T {
    let compiled = compile(this.config)
    this.watch((config) => {
      compiled = compile(config)
    })
    return () => compiled
  }

  private apply(config: Config): void {
    this.config = config
    for (const changed of this.watchers) changed(config)
  }
}
