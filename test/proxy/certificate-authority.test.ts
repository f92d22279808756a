import { execFileSync } from 'node:child_process'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { CertificateAuthority, createAuthority } from '#metegate/proxy/certificate-authority'

test.each([
  ['docs.example.com', '-verify_hostname'],
  [`${'a'.repeat(60)}.example.com`, '-verify_hostname'],
  ['127.0.0.1', '-verify_ip'],
  ['::1', '-verify_ip'],
  ['2001:db8::1:0:0:1', '-verify_ip'],
])('the certificate for %s passes strict verification', async (host, flag) => {
  const directory = mkdtempSync(join(tmpdir(), 'metegate-ca-'))
  onTestFinished(() => rmSync(directory, { recursive: true }))
  const own = await createAuthority(Date.now())
  const leaf = await new CertificateAuthority(own, Date.now).issue(host)
  writeFileSync(join(directory, 'ca.pem'), own.cert)
  const command = ['verify', '-x509_strict', '-purpose', 'sslserver', flag, host, '-CAfile', 'ca.pem']
  expect(execFileSync('openssl', command, { cwd: directory, input: leaf.cert, encoding: 'utf8' })).toContain('OK')
})
