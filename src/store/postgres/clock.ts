/** The database's clock, carried forward between readings by the monotonic one. It never runs backwards. */
export class Clock {
  private offsetMs = 0
  private time = 0

  /** `replacement` is read instead, if given. */
  constructor(private readonly replacement?: () => number) {}

  now(): number {
    this.time = Math.max(this.time, this.replacement?.() ?? Math.floor(performance.now() + this.offsetMs))
    return this.time
  }

  observe(databaseTime: number): void {
    this.offsetMs = databaseTime - performance.now()
  }

  notBefore(time: number): void {
    this.time = Math.max(this.time, time)
  }
}
