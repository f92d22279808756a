// What `explain` is asked about, and what a door makes of it.
import { z } from 'zod'
import type { WorstCase } from '../../../doors/models/worst-case.js'
import type { Json } from '../../../grants/json.js'
import type { Operation } from '../../../grants/operation.js'
import type { Refusal } from '../../../grants/refusal.js'

export interface ExplainTarget {
  method: string
  /** A URL, `PROVIDER/MODEL`, `API/PATH`, `SERVER.TOOL`, or a path at a site. */
  target: string
  args: Json
  site?: string
}

/** One thing that bears on the verdict, with the path of the setting that it comes from. */
export const reasonSchema = z.object({ says: z.string(), at: z.array(z.union([z.string(), z.number()])).optional() })
export type ExplainReason = z.output<typeof reasonSchema>

export interface DescribedTarget {
  operation: Operation
  classReason: ExplainReason
  /** Set if the request needs no grant, because a site has its path open. */
  open?: ExplainReason
  /** What the door would refuse even within scope. */
  obstacle?: { refusal: Refusal; reason: ExplainReason }
  /** Set for a model call whose cost has no bound. The door refuses it before any meter is read. */
  unpriced?: { refusal: Refusal; reason: ExplainReason }
  /** The bound of a model call, which the door lowers if it does not fit. */
  worst?: WorstCase
}
