import { expect, test } from 'vitest'
import { parseConfig } from '#metegate/config/load'
import { ConfigSource } from '#metegate/config/source'
import { proxyChooser } from '#metegate/http/client/proxy-chooser'

const load = (yaml, env = {}) => parseConfig(new ConfigSource(`${import.meta.dirname}/metegate.yaml`, env, yaml))

test.each([
  ['.internal', 'db.internal', true],
  ['.internal', 'db.internal.', true],
  ['.internal', 'notinternal', false],
  ['Example.com', 'example.com', true],
  ['*.example.com', 'a.b.example.com', true],
  ['example.com', 'example.com.else.test', false],
  ['example.com:443', 'example.com', true],
  ['example.com:8443', 'example.com', false],
  ['10.0.0.0/8', '10.1.2.3', true],
  ['10.0.0.0/8', '11.1.2.3', false],
  ['10.0.0.1', '110.0.0.1', false],
  ['::1', '[::1]', true],
  ['[::1]:443', '[::1]', true],
  ['fd00::/8', '[fd12::1]', true],
  ['*', 'example.com', true],
])('with the exception %s, port 443 of %s is reached directly: %s', (entry, host, isDirect) => {
  const byKey = load(`upstream_proxy: { url: "proxy.test:3128", except: ["${entry}"] }`)
  const byVariables = load('{}', { HTTPS_PROXY: 'proxy.test:3128', NO_PROXY: `other.test, <local>,${entry}` })
  for (const { proxies } of [byKey, byVariables]) {
    expect(proxyChooser(proxies)(host, 443, false)?.port).toBe(isDirect ? undefined : 3128)
  }
})

test.each([
  [{ HTTPS_PROXY: 'http://a.test' }, undefined, 'http://a.test/'],
  [{ http_proxy: 'a.test:1', HTTP_PROXY: 'b.test:1' }, 'http://a.test:1/', undefined],
  [{ ALL_PROXY: 'a.test:1', https_proxy: 'https://b.test', http_proxy: '' }, 'http://a.test:1/', 'https://b.test/'],
  [{ HTTPS_PROXY: 'http://agent:token@127.0.0.1:7400' }, undefined, undefined],
])('the variables %j give %s for HTTP and %s for HTTPS', (env, http, https) => {
  const { proxies } = load('{}', env)
  expect([proxies.http, proxies.https]).toEqual([http, https])
})

test.each([
  ['127.0.0.1', true],
  ['127.8.0.1', true],
  ['[::1]', true],
  ['0.0.0.0', true],
  ['localhost', true],
  ['app.localhost', true],
  ['localhost.example.com', false],
  ['127.0.0.1.example.com', false],
])('with a proxy on another machine, %s is reached directly: %s', (host, isDirect) => {
  for (const { proxies } of [load('{}', { HTTP_PROXY: 'proxy.test:3128' }), load('upstream_proxy: proxy.test:3128')]) {
    expect(proxyChooser(proxies)(host, 11434, true)?.port).toBe(isDirect ? undefined : 3128)
  }
})

test("a proxy that the config names on this machine gets this machine's requests too", () => {
  const { proxies } = load('upstream_proxy: 127.0.0.1:3128')
  expect(proxyChooser(proxies)('localhost', 11434, true)?.port).toBe(3128)
})

test('a SOCKS proxy in ALL_PROXY is passed over with a warning, as it is set for other programs', () => {
  const { proxies } = load('{}', { ALL_PROXY: 'socks5h://ann:a-long-password@a.test', https_proxy: 'b.test' })
  expect([proxies.http, proxies.https]).toEqual([undefined, 'http://b.test/'])
  expect(proxies.warning).toMatch(/^(?!.*a-long-password).*ALL_PROXY names a SOCKS proxy/)
})

test("a proxy's password is a secret, also when it comes from a variable", () => {
  const { secrets } = load('{}', { HTTPS_PROXY: 'http://ann:a-long-password@a.test' })
  expect(secrets.values.join()).toContain('a-long-password')
})

test('a variable that cannot be used is an error, unless the config says to connect directly', () => {
  const env = { HTTPS_PROXY: 'socks5://ann:a-long-password@a.test' }
  expect(() => load('{}', env)).toThrow(/^(?!.*a-long-password).*HTTPS_PROXY is not .* except: "\*"/)
  expect(load('upstream_proxy: { except: "*" }', env).proxies.https).toBeUndefined()
})

test.each([
  ['socks5://a.test', 'is not the http or https URL of a proxy'],
  ['http://a.test/proxy.pac', 'with no path'],
  ['http://127.0.0.1:7400', "the gateway's own port"],
  ['{ url: "http://a.test", except: ["http://b.test"] }', 'is not a host'],
  ['{ url: "http://a.test", except: ["10.0.0.0/33"] }', 'is not a host'],
  ['{ url: "http://a.test", ca_file: missing.pem }', 'cannot read a PEM certificate from missing.pem'],
])('upstream_proxy: %s is refused', (value, message) => {
  expect(() => load(`upstream_proxy: ${value}`)).toThrow(message)
})
