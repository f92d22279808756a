import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import https from 'node:https'
import { join } from 'node:path'
import { connect } from 'node:tls'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { WebSocket, WebSocketServer } from 'ws'
import { loadConfig } from '#metegate/config/load'
import { CertificateAuthority, createAuthority } from '#metegate/proxy/certificate-authority'
import { prepareGateway, run } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { findProgram, lacks } from '../support/programs.js'

describe.skipIf(lacks(findProgram('curl'), 'curl'))('TLS on every listener', () => {
  let root
  let issue
  let origin
  let secure
  let config
  let gateway
  let token

  const file = (name) => join(gateway.dir, name)
  const files = (name) => ({ cert_file: `${name}.pem`, key_file: `${name}.key` })
  const install = (name, { cert, key }) => {
    writeFileSync(file(`${name}.pem`), cert)
    writeFileSync(file(`${name}.key`), key)
  }
  const curl = (...args) => run('curl', ['-sS', '--noproxy', '', '--proxy', '', '--cacert', file('root.pem'), ...args])

  beforeAll(async () => {
    root = await createAuthority(Date.now())
    issue = (name) => new CertificateAuthority(root, Date.now).issue(name)
    origin = await startOrigin()
    secure = https.createServer(await issue('127.0.0.1'), (req, res) => res.end(req.url === '/' ? 'inside' : ''))
    await once(secure.listen(0, '127.0.0.1'), 'listening')
    config = {
      tls: { gateway: files('local'), admin: files('named') },
      apis: { shop: { url: origin.url } },
      egress: { hosts: { [`127.0.0.1:${secure.address().port}`]: { private: true, kind: 'api' } } },
      sites: { docs: { listen: '127.0.0.1:0', tls: files('local'), origin: origin.url, open: [{ paths: ['/open'] }] } },
      profiles: {
        job: { allow: { shop: { apis: ['shop'] }, up: { class: 'write', apis: ['shop'] }, web: { urls: ['*'] } } },
      },
    }
    gateway = await prepareGateway(config, { files: { 'root.pem': root.cert } })
    gateway.env = { NODE_EXTRA_CA_CERTS: file('root.pem') }
    install('local', await issue('127.0.0.1'))
    install('named', await issue('admin.test'))
    await gateway.start()
    // Commands need neither the authority nor the name.
    const issued = await gateway.cli('grant issue job --agent a --task t --json'.split(' '), {
      NODE_EXTRA_CA_CERTS: '',
    })
    expect(issued.stderr).toBe('')
    token = JSON.parse(issued.stdout).token
  })

  afterAll(async () => {
    expect(await gateway.stop()).toBe(0)
    await gateway.close()
    origin.close()
    secure.close()
  })

  test('the gateway port serves APIs, also to a client that offers an upgrade, and nothing in the clear', async () => {
    const call = (url, ...more) => curl('-H', `authorization: Bearer ${token}`, ...more, `${url}/api/shop/items`)
    expect(await call(gateway.url)).toMatchObject({ code: 0, stdout: 'ok' })
    expect((await call(gateway.url, '-H', 'connection: upgrade', '-H', 'upgrade: h2c')).stdout).toBe('ok')
    const plain = await call(gateway.url.replace('https', 'http'))
    expect(plain.code).not.toBe(0)
    expect(plain.stdout).toBe('')
  })

  test('it relays WebSockets', async () => {
    new WebSocketServer({ server: origin.server }).on('connection', (socket) => socket.send('hello'))
    const headers = { authorization: `Bearer ${token}` }
    const socket = new WebSocket(`${gateway.url.replace('https', 'wss')}/api/shop/feed`, { ca: root.cert, headers })
    expect(String((await once(socket, 'message'))[0])).toBe('hello')
    socket.terminate()
  })

  test('it is an https proxy, with TLS inside TLS', async () => {
    const proxy = ['--proxy', gateway.url, '--proxy-cacert', file('root.pem'), '--proxy-user', `agent:${token}`]
    const url = `https://127.0.0.1:${secure.address().port}/`
    expect(await curl(...proxy, '--cacert', join(gateway.state, 'ca.pem'), url)).toMatchObject({ stdout: 'inside' })
  })

  test('a site serves it, and names itself by https', async () => {
    expect((await curl(`${gateway.sites.docs}/open`)).stdout).toBe('ok')
    const { stdout } = await curl(`${gateway.sites.docs}/.well-known/oauth-protected-resource`)
    expect(JSON.parse(stdout).resource).toMatch(/^https:\/\/127\.0\.0\.1:/)
  })

  test('a renewed certificate is taken up without a restart, once its key is there too', async () => {
    const nameServed = async () => {
      const to = { host: '127.0.0.1', port: Number(new URL(gateway.adminUrl).port) }
      const socket = connect({ ...to, ca: root.cert, checkServerIdentity: () => undefined })
      await once(socket, 'secureConnect')
      const name = socket.getPeerCertificate().subjectaltname
      socket.destroy()
      return name
    }
    const renewed = await issue('renewed.test')
    install('named', { cert: renewed.cert, key: 'half written' })
    await eventually(() => gateway.log.includes('the certificate was not replaced'))
    expect(await nameServed()).toBe('DNS:admin.test')
    install('named', renewed)
    await eventually(async () => (await nameServed()) === 'DNS:renewed.test')
  })

  test.each([
    [{ cert_file: 'absent.pem', key_file: 'local.key' }, /no such file/],
    [{ cert_file: 'root.pem', key_file: 'local.key' }, /mismatch/],
  ])('the config names files that cannot be used: %j', (admin, why) => {
    gateway.configure({ ...config, tls: { admin } })
    expect(() => loadConfig(gateway.file)).toThrow(/metegate\.yaml:\d+.*tls\.admin: cannot use/)
    expect(() => loadConfig(gateway.file)).toThrow(why)
  })
})
