import type { Lineage } from '../../../gate/lineage.js'
import type { HeaderList } from '../../../http/headers.js'

/** The headers that tell the origin whose request this is. They are the same for all of a grant's requests. */
export class IdentityHeaders {
  private readonly known = new WeakMap<Lineage, HeaderList>()

  /** Those that have a value. */
  of(grant: Lineage): HeaderList {
    let headers = this.known.get(grant)
    if (headers === undefined) {
      headers = Object.entries(identityHeaders(grant))
        .filter(([, value]) => value !== '')
        .flat()
      this.known.set(grant, headers)
    }
    return headers
  }
}

export function identityHeaders(grant: Lineage | undefined): Record<string, string> {
  return {
    'metegate-contract': grant?.id ?? '',
    'metegate-workload': asHeader(grant?.workload),
    'metegate-subject': asHeader(grant?.subject),
    'metegate-purpose': asHeader(grant?.purpose),
  }
}

/** Percent-encodes, as UTF-8, what is not printable ASCII, and `%` itself. */
function asHeader(text = ''): string {
  return text.replace(/[^\x20-\x24\x26-\x7e]+/g, (run) =>
    Buffer.from(run).toString('hex').toUpperCase().replace(/../g, '%$&'),
  )
}
