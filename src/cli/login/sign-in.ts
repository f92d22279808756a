// The person's part of a login: showing them the page, and getting back the address that their browser is sent to.
import { createInterface } from 'node:readline'
import { pino } from 'pino'
import { withTimeout } from '../../async/cancellation.js'
import { LOGIN_TIMEOUT_MS, type LoginRequest, type LoginStatus } from '../../doors/mcp/upstream/login/logins.js'
import { withoutBrackets } from '../../http/client/address.js'
import { Listener } from '../../http/server/listener.js'
import { isLoopbackHost } from '../../syntax/loopback.js'
import { printNotice } from '../terminal/output.js'

const PAGE_HEADERS = ['content-type', 'text/plain; charset=utf-8', 'cache-control', 'no-store', 'connection', 'close']

/** The two steps of a login that the gateway takes. */
export interface LoginSteps {
  begin(redirectUri: string): Promise<LoginRequest>
  finish(callback: string): Promise<LoginStatus>
}

/**
 * A browser on this machine comes to a loopback port. One elsewhere, as over SSH, cannot reach that port, so the
 * person pastes the address that it failed to load. Whichever comes first is used.
 */
export async function signIn(server: string, steps: LoginSteps, port = 0): Promise<LoginStatus> {
  const receiver = new CallbackReceiver()
  try {
    const offered = `${await receiver.listen('127.0.0.1', port)}/callback`
    const request = await steps.begin(offered)
    if (request.redirect_uri !== offered) await receiver.tryListeningAt(new URL(request.redirect_uri))
    printNotice([
      `To sign the gateway in to ${server}, open this address in a browser on any machine:`,
      '',
      `  ${request.url}`,
      '',
      ...(request.scope.length > 0 ? [`It asks for: ${request.scope.join(' ')}`] : []),
      `If the browser ends at a page that does not load, paste that page's address here.`,
    ])
    const callback = await withTimeout(LOGIN_TIMEOUT_MS, receiver.receive(request))
    if (callback === undefined) throw new Error(`Nobody signed in within ${LOGIN_TIMEOUT_MS / 60_000} minutes.`)
    return await steps.finish(callback)
  } finally {
    receiver.close()
  }
}

export function signedInLine({ server, scope }: LoginStatus): string {
  return `The gateway is signed in to ${server}${scope.length > 0 ? `, with the scope ${scope.join(' ')}` : ''}.`
}

/** Takes the issuer's answer from a browser or from standard input. Only one with the request's `state` counts. */
class CallbackReceiver {
  private readonly closers: (() => void)[] = []
  private offer: (address: string, delivered: Promise<unknown>) => boolean = () => false

  async listen(host: string, port: number): Promise<string> {
    const listener = new Listener(
      (req, res) => {
        const isAnswer = this.offer(req.target, new Promise<void>((resolve) => res.on('close', resolve)))
        res.writeHead(isAnswer ? 200 : 404, PAGE_HEADERS)
        res.end(isAnswer ? 'Metegate has the answer. Close this page and go back to the terminal.\n' : 'Not found.\n')
      },
      pino({ enabled: false }),
    )
    const url = await listener.listen({ host, port })
    this.closers.push(() => listener.close())
    return url
  }

  /** Listens at a configured redirect URI if it is this machine's and free. If not, the address can still be pasted. */
  async tryListeningAt({ protocol, hostname, port }: URL): Promise<void> {
    if (protocol !== 'http:' || !isLoopbackHost(hostname)) return
    const host = hostname === 'localhost' ? '127.0.0.1' : withoutBrackets(hostname)
    await this.listen(host, Number(port || 80)).catch((error) => printNotice([error.message]))
  }

  receive({ redirect_uri, state }: LoginRequest): Promise<string> {
    return new Promise((resolve) => {
      this.offer = (address, delivered) => {
        const url = URL.parse(address, redirect_uri)
        if (url?.searchParams.get('state') !== state) return false
        void delivered.then(() => resolve(new URL(url.search, redirect_uri).href))
        return true
      }
      const lines = createInterface({ input: process.stdin, output: process.stderr, prompt: '' })
      lines.on('SIGINT', () => process.kill(process.pid, 'SIGINT'))
      lines.on('line', (line) => {
        // Some browsers leave the scheme out of what is copied, and people put quotes around what they paste.
        const query = /\?[^\s"'>]*/.exec(line)?.[0] ?? ''
        if (line.trim() === '' || this.offer(query, Promise.resolve())) return
        printNotice([`That is not the answer to this login. Paste the whole address, which starts ${redirect_uri}?`])
      })
      this.closers.push(() => lines.close())
    })
  }

  close(): void {
    for (const close of this.closers) close()
  }
}
