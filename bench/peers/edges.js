// What a site's owner could run instead of the site door. Each starts on the server's core and gives a contender.
import { join } from 'node:path'
import { exportSPKI, generateKeyPair, SignJWT } from 'jose'
import { freePort } from '../../test/support/http.js'

const SHARED_KEY = crypto.randomUUID()

export async function startEdges(bench, origin) {
  const { publicKey, privateKey } = await generateKeyPair('ES256')
  const keyFile = bench.file('issuer.pem', await exportSPKI(publicKey))
  const sign = (alg, key) => new SignJWT({ sub: 'job' }).setProtectedHeader({ alg }).setExpirationTime('1d').sign(key)
  const contenders = []
  for (const [name, command] of Object.entries(EDGES)) {
    const port = await freePort()
    const pid = await bench.start(await command({ bench, port, origin, keyFile }), port)
    const jwt = await (name.includes('HS256') ? sign('HS256', Buffer.from(SHARED_KEY)) : sign('ES256', privateKey))
    contenders.push({ name, pid, url: `http://127.0.0.1:${port}/docs/a`, headers: { authorization: `Bearer ${jwt}` } })
  }
  return contenders
}

const EDGES = {
  'bare node:http and undici relay': ({ port, origin }) => [
    process.execPath,
    join(import.meta.dirname, 'bare-relay.js'),
    port,
    origin.url,
  ],

  'HAProxy: ES256 check, stick table, log': (setting) => haproxy(setting, 'ES256', setting.keyFile),
  'HAProxy: HS256 check, stick table, log': (setting) => haproxy(setting, 'HS256', SHARED_KEY),

  'Fastify: proxy, cached JWT check, rate limit, log': ({ bench, port, origin, keyFile }) => {
    return [process.execPath, bench.installPeer('fastify'), port, origin.url, keyFile, join(bench.dir, 'fastify.log')]
  },

  // The open-source nginx cannot check a JWT. Its check here is a server of its own that says yes to everything.
  'nginx: auth_request that checks nothing, limit_req, limit_conn, log': async ({ bench, port, origin }) => {
    const checkPort = await freePort()
    const temp = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path ${bench.dir};`)
    const config = `daemon off; master_process off; pid ${bench.dir}/edge.pid; error_log stderr;
      events { worker_connections 4096; }
      http {
        ${temp.join(' ')}
        access_log ${bench.dir}/nginx.log; keepalive_requests 1000000000;
        proxy_http_version 1.1; proxy_set_header Connection "";
        limit_req_zone $http_authorization zone=rate:1m rate=1000000r/s;
        limit_conn_zone $binary_remote_addr zone=slots:1m;
        upstream origin { server ${origin.host}; keepalive 128; keepalive_requests 1000000000; }
        upstream check { server 127.0.0.1:${checkPort}; keepalive 128; keepalive_requests 1000000000; }
        server { listen 127.0.0.1:${checkPort}; access_log off; return 204; }
        server {
          listen 127.0.0.1:${port};
          location / {
            auth_request /check; limit_req zone=rate burst=100000 nodelay; limit_conn slots 1000;
            proxy_pass http://origin;
          }
          location = /check { internal; proxy_pass http://check; }
        }
      }`
    return [bench.program('nginx'), '-c', bench.file('edge.conf', config)]
  },
}

function haproxy({ bench, port, origin }, algorithm, key) {
  const config = `global
      nbthread 1
      maxconn 1000
      log stdout format raw local0
    defaults
      mode http
      log global
      option httplog
      timeout connect 5s
      timeout client 60s
      timeout server 60s
    listen site
      bind 127.0.0.1:${port}
      stick-table type string size 100k expire 1h store http_req_cnt,http_req_rate(1s),conn_cur
      http-request deny unless { http_auth_bearer,jwt_verify("${algorithm}","${key}") -m int 1 }
      http-request set-var(txn.now) date()
      http-request deny unless { http_auth_bearer,jwt_payload_query('$.exp','int'),sub(txn.now) -m int gt 0 }
      http-request track-sc0 http_auth_bearer,jwt_payload_query('$.sub')
      http-request deny deny_status 429 if { sc_http_req_rate(0) gt 1000000 } || { sc_conn_cur(0) gt 1000 }
      http-reuse always
      server origin ${origin.host}\n`
  const files = [bench.program('haproxy'), bench.file(`${algorithm}.cfg`, config), join(bench.dir, `${algorithm}.log`)]
  return ['sh', '-c', 'exec "$0" -db -f "$1" > "$2"', ...files]
}
