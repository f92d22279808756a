// The conformance suite's mock servers listen on every interface. Loaded with `--import`, this keeps them on loopback.
import { Server } from 'node:net'

const { listen } = Server.prototype

Server.prototype.listen = /** @type {Untyped} */ (
  function (port, ...rest) {
    if (port !== 0 || typeof rest[0] === 'string') return listen.call(this, port, ...rest)
    // A host would be looked up first, and the suite asks for the port at once. `_listen2` binds without a lookup.
    if (rest[0]) this.once('listening', rest[0])
    this._listen2('127.0.0.1', 0, 4)
    return this
  }
)
