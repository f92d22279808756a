import { once } from 'node:events'
import http from 'node:http'
import https from 'node:https'
import { pipeline } from 'node:stream'
import { CertificateAuthority, createAuthority } from '#metegate/proxy/certificate-authority'
import { portOf } from '../support/http.js'

/** A load balancer on loopback that ends TLS, and sends each request to the next of the URLs in its `upstreams`. */
export async function startHttpsProxy() {
  const authority = new CertificateAuthority(await createAuthority(Date.now()), Date.now)
  const upstreams = []
  let turn = 0
  const server = https.createServer(await authority.issue('127.0.0.1'), (req, res) => {
    const { method, url: path, headers } = req
    const forwarded = http.request(upstreams[turn++ % upstreams.length], { method, path, headers }, (reply) => {
      pipeline(reply, res.writeHead(reply.statusCode, reply.headers), () => {})
    })
    req.pipe(forwarded).on('error', () => (res.headersSent ? res.destroy() : res.writeHead(502).end()))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const close = () => {
    server.closeAllConnections()
    server.close()
  }
  return { url: `https://127.0.0.1:${portOf(server)}`, upstreams, close }
}
