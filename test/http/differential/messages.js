// Arbitrary HTTP messages as Latin-1 text: valid ones, ones with the faults that smuggling relies on, and mutants.
import fc from 'fast-check'

const pick = fc.constantFrom
const lines = (line, maxLength) => fc.array(line, { maxLength }).map((all) => all.map((one) => `${one}\r\n`).join(''))
const joined = (...parts) => fc.tuple(...parts).map((all) => all.join(''))

/** A body may look like framing, or like the next message. */
const content = pick(
  'a',
  'hello',
  '\r\n',
  '0\r\n\r\n',
  '\x00\xff',
  'GET /x HTTP/1.1\r\nHost: x\r\n\r\n',
  'HTTP/1.1 200 OK\r\n\r\n',
)
const plainHeader = pick(
  'Accept: */*',
  'X-Empty:',
  'X-Blank: \t ',
  'x-PAD:  a  b \t',
  'X-High: \xe9\xa0',
  'Cookie: a=1',
)
const oddHeader = pick(
  ...['0', '5', '05', '+5', '-1', '5, 5', '0x5', '5 ', '', '99999999999999999999'].map((n) => `Content-Length: ${n}`),
  ...[
    'chunked',
    'CHUNKED',
    'chunked\t',
    'identity',
    '',
    'gzip, chunked',
    'chunked, gzip',
    'xchunked',
    '\x0bchunked',
  ].map((coding) => `Transfer-Encoding: ${coding}`),
  ...['Content-Length : 5', 'Transfer-Encoding : chunked', 'Transfer-Encoding:\r\n chunked', 'Content_Length: 5'],
  ...['X: a\nContent-Length: 5', 'X: a\rb', 'X: a\r\n b', 'X: \x00', ': x', 'X', 'Host: other'],
  ...['Connection: close', 'Connection: keep-alive', 'Connection: content-length', 'Expect: 100-continue', 'Expect: x'],
)
const oddExtension = pick(' ', ';', ';a\n', ';a="\r\n"', '\n', ' ;a', ';a=\x00')
const oddTrailer = pick('Content-Length: 5', 'Transfer-Encoding: chunked', 'Host: other', 'bad')

function framedBody(isValid) {
  const extension = fc.oneof(pick('', '', ';a', ';a=b;c="d e"'), ...(isValid ? [] : [oddExtension]))
  const trailer = fc.oneof(pick('Digest: x', 'Authorization: late'), ...(isValid ? [] : [oddTrailer]))
  const chunk = fc
    .tuple(pick('', '00'), extension, content)
    .map(([zeros, ext, text]) => `${zeros}${text.length.toString(16)}${ext}\r\n${text}\r\n`)
  const chunks = fc.array(chunk, { maxLength: 3 }).map((all) => all.join(''))
  return fc.oneof(
    pick('Content-Length: 0\r\n\r\n', '\r\n'),
    content.map((text) => `Content-Length: ${text.length}\r\n\r\n${text}`),
    joined(pick('Transfer-Encoding: chunked\r\n\r\n'), chunks, pick('0\r\n'), lines(trailer, 2), pick('\r\n')),
  )
}

function headersAndBody(isValid) {
  return joined(lines(isValid ? plainHeader : fc.oneof(plainHeader, oddHeader), isValid ? 3 : 2), framedBody(isValid))
}

function pipeline(isValid) {
  const request = joined(
    pick('GET ', 'POST ', 'PUT ', 'HEAD ', 'M-SEARCH ', '\r\nDELETE '),
    pick('/', '/a/../b?c=%20', 'http://a.test/x', '*'),
    isValid ? pick(' HTTP/1.1') : pick(' HTTP/1.1', ' HTTP/1.1', ' HTTP/1.1', ' HTTP/1.0', ' HTTP/2.0', ''),
    pick('\r\nHost: a.test\r\n'),
    headersAndBody(isValid),
  )
  return fc.array(request, { minLength: 1, maxLength: 3 }).map((all) => all.join(''))
}

function response(isValid) {
  const interim = pick('', '', 'HTTP/1.1 100 Continue\r\n\r\n', 'HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n')
  const status = pick(
    '1.1 200 OK',
    '1.1 404',
    '1.1 500 \xe9',
    ...(isValid ? [] : ['1.0 200 OK', '1.1 204 x', '1.1 304 x']),
  )
  const start = status.map((text) => `HTTP/${text}\r\n`)
  return joined(interim, start, headersAndBody(isValid), isValid ? pick('') : fc.oneof(pick(''), content))
}

/** Replaces, inserts or deletes a few bytes. */
function mutated(text) {
  const replacement = fc.oneof(
    pick('', '\r', '\n', ' ', '\t', ':', ';', '0', 'f', '\r\n'),
    fc.nat(255).map((code) => String.fromCharCode(code)),
  )
  const edits = fc.array(fc.tuple(fc.noBias(fc.nat(9999)), fc.nat(2), replacement), { minLength: 1, maxLength: 2 })
  const apply = (before, [place, removed, added]) => {
    const at = place % (before.length + 1)
    return before.slice(0, at) + added + before.slice(at + removed)
  }
  return fc.tuple(text, edits).map(([start, all]) => all.reduce(apply, start))
}

export const validRequests = pipeline(true)
export const hostileRequests = fc.oneof(pipeline(false), mutated(pipeline(true)), mutated(pipeline(false)))
export const validResponse = response(true)
export const hostileResponse = fc.oneof(response(false), mutated(response(true)), mutated(response(false)))
