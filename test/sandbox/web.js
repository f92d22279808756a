// A project whose gateway finds every host name on loopback, with an https site and a plain one to play those hosts.
import { once } from 'node:events'
import https from 'node:https'
import { CertificateAuthority, createAuthority } from '#metegate/proxy/certificate-authority'
import { Project } from '../cli/project.js'
import { CLI, run } from '../support/gateway.js'
import { portOf, startOrigin } from '../support/http.js'

const LOOPBACK_NAMES = new URL('./recorded-lookups.js', import.meta.url)
const NOBODY = 65534

/** The users to test as: this one, and an ordinary one too if this is root. */
export const USERS = process.getuid() === 0 ? [0, NOBODY] : [process.getuid()]

/** `configFor` is given the two sites. `agent` runs a shell script under `run`, as `user`. */
export async function startProject(configFor, user = process.getuid()) {
  const requests = []
  const handler = (req, res) => {
    if (req.url !== '/robots.txt') requests.push(req.url)
    res.writeHead(200, { 'content-type': 'text/plain' }).end(req.url === '/robots.txt' ? '' : `page ${req.url}`)
  }
  const authority = await createAuthority(Date.now())
  const server = https.createServer(await new CertificateAuthority(authority, Date.now).issue('docs.test'), handler)
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const secure = { host: `docs.test:${portOf(server)}`, url: `https://docs.test:${portOf(server)}` }
  const plain = await startOrigin(handler)

  const project = new Project(configFor({ secure, plain }))
  const env = {
    NODE_EXTRA_CA_CERTS: project.write('origin-ca.pem', authority.cert),
    LOOKUPS: project.write('lookups', ''),
  }
  const asUser = user === process.getuid() ? {} : { uid: user, gid: user }
  if (user !== process.getuid()) await run('chown', ['-R', `${user}:${user}`, project.root])
  await project
    .spawn(process.execPath, ['--import', LOOPBACK_NAMES.href, CLI, 'serve'], { env, ...asUser })
    .printed(/listening/)
  return {
    project,
    secure,
    plain,
    requests,
    agent: (script, flags = []) => project.agent(script, flags, asUser),
    async close() {
      await project.close()
      server.closeAllConnections()
      server.close()
      plain.close()
    },
  }
}
