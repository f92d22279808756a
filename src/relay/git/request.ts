// What the gateway knows of git's smart HTTP protocol: the refs of a push, and the forms in which git prints a refusal.
// Of an ordinary error's body git shows nothing.
import { JsonObject } from '../../grants/json.js'
import type { Operation } from '../../grants/operation.js'
import type { Refusal } from '../../grants/refusal.js'
import type { Path } from '../../grants/scope/path.js'
import { headerIn } from '../../http/headers.js'
import type { RefusalReply } from '../../http/message.js'
import { REFUSAL_HEADER } from '../../http/server/refusal-response.js'
import { printable } from '../../syntax/printable.js'
import type { DownstreamRequest } from '../downstream-request.js'
import { argsOfPush, type Push, readPush } from './push.js'

const GIT_PATH = /\/(info\/refs|git-upload-pack|git-receive-pack)$/
const PUSH_PATH = /\/git-receive-pack(\/|$)/i
/** The smaller of git's two limits on a packet of the side band, less its length and its band. */
const MAX_BAND_BYTES = 995
const BAND = { data: 1, message: 2 }
const FLUSH = Buffer.from('0000')

export function isGitPath({ raw }: Path): boolean {
  return (raw.endsWith('-pack') || raw.endsWith('/refs')) && GIT_PATH.test(raw)
}

/** Whether some server could take the path for that of a push. */
export function mayBePush({ interpretations }: Path): boolean {
  return interpretations.some((path) => PUSH_PATH.test(path))
}

/** Arranges for git to print any refusal of this request. Returns the arguments of a push whose commands can be read. */
export async function readGitRequest(downstream: DownstreamRequest, { raw }: Path): Promise<JsonObject | undefined> {
  const { req, res } = downstream
  const isPlainPost = req.method === 'POST' && headerIn(req.headers, 'content-encoding') === undefined
  const push = isPlainPost && raw.endsWith('/git-receive-pack') ? await downstream.peek(readPush) : undefined
  if (/^(git|JGit)\//.test(headerIn(req.headers, 'user-agent') ?? '')) {
    if (push !== undefined) res.refusalForm = (refusal) => refusedPush(refusal, push)
    else if (raw.endsWith('/git-upload-pack')) res.refusalForm = refusedFetch
    else res.refusalForm = (refusal) => reply(refusal, refusal.status, 'text/plain', messageOf(refusal))
  }
  return push && argsOfPush(push)
}

/**
 * Before a large push, git sends an empty one to learn whether it must authenticate. It has done so by then, when it
 * listed the refs, so the empty push is answered here. Otherwise it would cost a write, and an approval of its own.
 */
export function answerEmptyPush({ res, length }: DownstreamRequest, { args }: Pick<Operation, 'args'>): boolean {
  if (length !== FLUSH.length || !(args instanceof JsonObject) || !Array.isArray(args.get('refs'))) return false
  res.writeHead(200, ['content-type', 'application/x-git-receive-pack-result', 'content-length', '0']).end()
  return true
}

/** A report in which every ref is rejected, after a message that git prints as the remote's. */
function refusedPush(refusal: Refusal, { refs, capabilities }: Push): RefusalReply {
  const rejections = refs.map(({ name }) => `ng ${name} refused by Metegate: ${refusal.code}\n`)
  const report = Buffer.concat([...['unpack ok\n', ...rejections].map((line) => packet(Buffer.from(line))), FLUSH])
  const hasBands = capabilities.some((name) => name.startsWith('side-band'))
  const body = hasBands
    ? Buffer.concat([...inBand(BAND.message, Buffer.from(messageOf(refusal))), ...inBand(BAND.data, report), FLUSH])
    : report
  // A client that asked for no report would take a 200 for success.
  const status = capabilities.some((name) => name.startsWith('report-status')) ? 200 : refusal.status
  return reply(refusal, status, 'application/x-git-receive-pack-result', body)
}

function refusedFetch(refusal: Refusal): RefusalReply {
  const error = Buffer.from(`ERR ${messageOf(refusal)}`).subarray(0, MAX_BAND_BYTES)
  return reply(refusal, 200, 'application/x-git-upload-pack-result', packet(error))
}

function messageOf({ code, detail }: Refusal): string {
  return `Metegate refused this (${code}). ${printable(detail)}\n`
}

function reply({ code }: Refusal, status: number, type: string, body: Buffer | string): RefusalReply {
  const framing = ['content-type', type, 'content-length', String(Buffer.byteLength(body))]
  return { status, headers: [...framing, 'cache-control', 'no-store', REFUSAL_HEADER, code], body }
}

function inBand(band: number, bytes: Buffer): Buffer[] {
  const packets: Buffer[] = []
  for (let at = 0; at < bytes.length; at += MAX_BAND_BYTES) {
    packets.push(packet(Buffer.concat([Buffer.of(band), bytes.subarray(at, at + MAX_BAND_BYTES)])))
  }
  return packets
}

function packet(contents: Buffer): Buffer {
  return Buffer.concat([Buffer.from((contents.length + 4).toString(16).padStart(4, '0')), contents])
}
