// Loaded into an agent's Node processes by NODE_OPTIONS. Where Node does not read the proxy variables itself, it sends
// `fetch`, `http` and `https` through the proxy. It is copied into sandboxes, so it uses nothing but Node.
import http = require('node:http')
import https = require('node:https')
import net = require('node:net')
import tls = require('node:tls')

type Connected = (error: Error | null, socket?: net.Socket) => void

const GLOBAL_DISPATCHER = Symbol.for('undici.globalDispatcher.1')

/** Whether `no_proxy` names the host. */
function bypasses(host: string, port: number): boolean {
  const entries = (process.env.no_proxy ?? process.env.NO_PROXY ?? '').toLowerCase().split(/[\s,]+/)
  const names = [`.${host}`, `.${host}:${port}`]
  return entries.some((entry) => entry === '*' || names.some((name) => name.endsWith(entry.replace(/^\*?\.?/, '.'))))
}

/** Opens a connection to a host through a CONNECT tunnel, with TLS inside it if `secure` is given. */
function connect(proxy: URL, host: string, port: number, secure: tls.ConnectionOptions | false, done: Connected): void {
  const bare = host.replace(/^\[|\]$/g, '').toLowerCase()
  const spelled = net.isIPv6(bare) ? `[${bare}]` : bare
  const connected = (socket: net.Socket): void => {
    const servername = net.isIP(bare) ? undefined : bare
    done(null, secure ? tls.connect({ servername, ...secure, host: bare, socket }) : socket)
  }
  if (bypasses(spelled, port) || bypasses(bare, port)) {
    connected(net.connect(port, bare))
    return
  }
  const credentials = Buffer.from(decodeURIComponent(`${proxy.username}:${proxy.password}`)).toString('base64')
  const proxyPort = Number(proxy.port || (proxy.protocol === 'https:' ? 443 : 80))
  const address = { host: proxy.hostname.replace(/^\[|\]$/g, ''), port: proxyPort }
  const authority = `${spelled}:${port}`
  const headers = { host: authority, 'proxy-authorization': `Basic ${credentials}` }
  const createConnection = (): net.Socket => (proxy.protocol === 'https:' ? tls.connect(address) : net.connect(address))
  http
    .request({ method: 'CONNECT', path: authority, headers, createConnection })
    .on('connect', ({ statusCode, headers }, socket) => {
      if (statusCode === 200) return connected(socket)
      socket.destroy()
      done(new Error(`The gateway refused a tunnel to ${authority}: ${headers['metegate-refusal'] ?? statusCode}`))
    })
    .on('error', done)
    .end()
}

/** Makes every `http.Agent` or `https.Agent` connect through the proxy. */
function routeAgents(proxy: URL, { prototype }: typeof http.Agent, secure: boolean): void {
  const direct = Reflect.get(prototype, 'createConnection')
  Reflect.set(
    prototype,
    'createConnection',
    function (this: http.Agent, options: https.RequestOptions, done?: Connected) {
      if (options.socketPath || done === undefined) return Reflect.apply(direct, this, [options, done])
      // Agents hand `tls.connect` these same options; only the types differ, by allowing nulls.
      const tlsOptions = secure && ({ ...options, path: undefined } as tls.ConnectionOptions)
      return connect(proxy, options.host ?? 'localhost', Number(options.port), tlsOptions, done)
    },
  )
}

function routeFetch(proxy: URL): void {
  // Node does not export its dispatcher's class, but it makes one as soon as any part of `fetch` is touched.
  void Response
  const Dispatcher = Reflect.get(globalThis, GLOBAL_DISPATCHER).constructor
  const dispatcher = new Dispatcher({
    connect({ hostname, port, protocol }: Pick<URL, 'hostname' | 'port' | 'protocol'>, done: Connected): void {
      const secure = protocol === 'https:'
      connect(proxy, hostname, Number(port || (secure ? 443 : 80)), secure && {}, done)
    },
  })
  Reflect.set(globalThis, GLOBAL_DISPATCHER, dispatcher)
}

const proxyUrl = process.env.https_proxy ?? process.env.HTTPS_PROXY ?? ''
const builtIn = process.allowedNodeEnvironmentFlags.has('--use-env-proxy')
if (!builtIn && URL.canParse(proxyUrl)) {
  const proxy = new URL(proxyUrl)
  routeAgents(proxy, http.Agent, false)
  routeAgents(proxy, https.Agent, true)
  if ('fetch' in globalThis) routeFetch(proxy)
}
