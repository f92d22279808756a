import { Cancellation } from '#metegate/async/cancellation'
import { JsonObject } from '#metegate/grants/json'

/**
 * Stands in for a door at `Gate.pass`. Its request is ready at once, and `forward` is called if it is drawn.
 * @returns {import('#metegate/gate/forwarder').Forwarder}
 */
export function stubForwarder(forward, abort = (_why) => {}) {
  return {
    cancellation: new Cancellation(),
    readArgs: async () => new JsonObject(),
    prepare: async () => ({ forward, abort, release() {} }),
  }
}
