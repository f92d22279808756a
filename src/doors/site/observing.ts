import type { Draw } from '../../gate/draw.js'
import type { SitePassage } from './visit.js'

/** In `mode: observe` nothing is cut. So a draw that meters bytes, and would hold them back, is kept from the relay. */
export function uncut(passage: SitePassage): SitePassage {
  return {
    get gone(): boolean {
      return passage.gone
    },
    readArgs: passage.readArgs?.bind(passage),
    forward: (draw: Draw | undefined) => passage.forward(draw?.entry.cost?.bytes === undefined ? draw : undefined),
    cut: (): void => undefined,
  }
}
