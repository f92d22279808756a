// What a site's owner would put together from Fastify's plugins: a JWT check, a rate limit, a log and a proxy.
import { readFileSync } from 'node:fs'
import proxy from '@fastify/http-proxy'
import jwt from '@fastify/jwt'
import rateLimit from '@fastify/rate-limit'
import fastify from 'fastify'

const [port, upstream, keyFile, logFile] = process.argv.slice(2)
const app = fastify({ logger: { file: logFile } })

// With `cache`, a token's signature is checked once rather than on every request.
await app.register(jwt, {
  secret: { public: readFileSync(keyFile, 'utf8') },
  verify: { algorithms: ['ES256'], cache: true },
})
app.addHook('onRequest', (request) => request.jwtVerify())
await app.register(rateLimit, { max: 1e9, timeWindow: 1000, keyGenerator: (request) => request.user.sub })
await app.register(proxy, { upstream })
await app.listen({ host: '127.0.0.1', port: Number(port) })
