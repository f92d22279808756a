// Starts Portkey's gateway. It has no setting for its address, so this keeps its port to loopback.
import { Server } from 'node:net'

const { listen } = Server.prototype
Server.prototype.listen = function (port) {
  return listen.call(this, port, '127.0.0.1')
}
const entry = '@portkey-ai/gateway/build/start-server.js'
await import(entry)
