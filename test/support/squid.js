// A real Squid on loopback. It reaches only 127.0.0.1, also as `only-squid.test`, and so never asks a name server.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { chmodSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { scratchDir } from './gateway.js'
import { eventually, freePort, send } from './http.js'
import { findProgram } from './programs.js'

export const SQUID = findProgram('squid')
const PASSWORD = 'p@ss:word-of-the-proxy'

/** It asks for `PASSWORD`, which `url` has. A line of its access log is `METHOD URL USER STATUS`. */
export async function startSquid() {
  const [dir, port] = [scratchDir(), await freePort()]
  const file = (name, text) => {
    writeFileSync(join(dir, name), text, { mode: 0o755 })
    return join(dir, name)
  }
  // Started as root, Squid becomes another user.
  chmodSync(dir, 0o777)
  const check = `#!/bin/sh\nwhile read user password; do [ "$password" = '${PASSWORD}' ] && echo OK || echo ERR; done\n`
  const config = [
    `http_port 127.0.0.1:${port}`,
    `auth_param basic program ${file('check-password', check)}`,
    `hosts_file ${file('hosts', '127.0.0.1 only-squid.test\n')}`,
    'acl known proxy_auth REQUIRED',
    'acl ours dstdomain -n 127.0.0.1 only-squid.test',
    'http_access deny !ours',
    'http_access allow known',
    'cache deny all',
    'logformat short %rm %ru %un %>Hs',
    `access_log stdio:${dir}/access.log short`,
    `cache_log ${dir}/cache.log`,
    'pid_filename none',
    'netdb_filename none',
    'pinger_enable off',
    'dns_nameservers 127.0.0.1',
    'visible_hostname localhost',
    'max_filedescriptors 1024',
  ]
  const squid = spawn(SQUID, ['-N', '-n', `test${port}`, '-f', file('squid.conf', config.join('\n'))], {
    stdio: 'ignore',
  })
  await eventually(() => send(`http://127.0.0.1:${port}/`).catch(() => undefined))
  return {
    port,
    url: `http://ann:${encodeURIComponent(PASSWORD)}@127.0.0.1:${port}`,
    accessLog: () => readFileSync(join(dir, 'access.log'), 'utf8'),
    async close() {
      // Squid removes its shared memory only in an orderly stop, which SIGINT makes without a delay.
      squid.kill('SIGINT')
      await once(squid, 'exit')
      rmSync(dir, { recursive: true })
    },
  }
}
