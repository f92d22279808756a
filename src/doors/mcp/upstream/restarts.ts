import { LRUCache } from 'lru-cache'
import { addRestartMeta, addRestartText } from '../messages.js'
import type { JsonRpcReply } from '../protocol/protocol.js'

/** This is as many grants as can have a session, and costs a few megabytes. */
const MAX_GRANTS = 20_000

/** One life of a process or of an HTTP session. It holds nothing else, because it is kept after that has gone. */
export interface Life {
  /** Why it ended, once it has. This completes the sentence "The server ...". */
  ended: string | undefined
}

interface ProcessUse {
  lives: Life[]
  /** Why state was lost, until the grant's model has been told. */
  untold: string | undefined
}

/** Remembers which processes of one server each grant has used, and tells the grant when one of them has gone. */
export class Restarts {
  /** Bounded by size, because `max` would allocate every slot at once, for each server. */
  private readonly uses = new LRUCache<string, ProcessUse>({ maxSize: MAX_GRANTS, sizeCalculation: () => 1 })

  constructor(private readonly server: string) {}

  used(grant: string, life: Life): void {
    const use = this.uses.get(grant)
    if (use === undefined) this.uses.set(grant, { lives: [life], untold: undefined })
    else if (!use.lives.includes(life)) use.lives = [...withoutOlderEnds(use.lives), life]
  }

  /** A program is told in the next result. A model sees only some replies, and is told in the next of those. */
  tell(grant: string, reply: JsonRpcReply): void {
    const use = this.uses.get(grant)
    if (use === undefined) return
    const ended = use.lives.find(hasEnded)?.ended
    if (ended !== undefined) {
      use.lives = use.lives.filter((life) => !hasEnded(life))
      use.untold = ended
      if ('result' in reply) addRestartMeta(reply.result, this.server, ended)
    }
    if (use.untold !== undefined && addRestartText(reply, this.server, use.untold)) use.untold = undefined
  }
}

function hasEnded(life: Life): boolean {
  return life.ended !== undefined
}

/** One ended life is enough to tell of, so a server that crashes at every call does not make the list grow. */
function withoutOlderEnds(lives: Life[]): Life[] {
  const last = lives.findLast(hasEnded)
  return lives.filter((life) => !hasEnded(life) || life === last)
}
