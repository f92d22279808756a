// A classic BPF program for seccomp(2). It closes the ways out that namespaces leave open: a Unix socket answers even
// on a read-only mount, a terminal takes typed input from TIOCSTI, and the kernel's keyrings are the user's.

/** For each of Node's architectures: its `AUDIT_ARCH` value, and the numbers of the system calls that are filtered. */
const ARCHITECTURES: Record<string, Record<'audit' | 'socket' | 'socketpair' | 'ioctl' | 'addKey', number>> = {
  x64: { audit: 0xc000003e, socket: 41, socketpair: 53, ioctl: 16, addKey: 248 },
  arm64: { audit: 0xc00000b7, socket: 198, socketpair: 199, ioctl: 29, addKey: 217 },
}
/** io_uring opens sockets without the `socket` call. */
const IO_URING_SETUP = 425
/** Calls from this number on belong to the x32 ABI, which would reach the filtered calls by other numbers. */
const X32_CALLS = 0x40000000
const FAMILY = { unix: 1, inet: 2, inet6: 10, netlink: 16 }
const TYPE = { stream: 1, seqpacket: 5, mask: 0xf }
const TIOCSTI = 0x5412
const TIOCLINUX = 0x541c

/**
 * Offsets in `struct seccomp_data`. An argument's offset is that of its low half, which is all that these calls read.
 */
const FIELD = { call: 0, architecture: 4, first: 16, second: 24 }

/** A `struct sock_filter`. `ifTrue` and `ifFalse` are how many instructions a jump skips. */
type Instruction = [code: number, ifTrue: number, ifFalse: number, value: number]

const load = (offset: number): Instruction => [0x20, 0, 0, offset]
const mask = (bits: number): Instruction => [0x54, 0, 0, bits]
const ALLOW: Instruction = [0x06, 0, 0, 0x7fff0000]
const EPERM: Instruction = [0x06, 0, 0, 0x00050001]
const ENOSYS: Instruction = [0x06, 0, 0, 0x00050026]
const ifEqual = (value: number, ...then: Instruction[]): Instruction[] => [[0x15, 0, then.length, value], ...then]
const ifAtLeast = (value: number, then: Instruction): Instruction[] => [[0x35, 0, 1, value], then]
const ifAny = (values: number[], then: Instruction): Instruction[] => values.flatMap((value) => ifEqual(value, then))

/** Compiles the filter for one of Node's architectures, as bubblewrap's `--seccomp` reads it. */
export function seccompFilter(architecture: string, unixSockets: boolean): Buffer {
  const calls = ARCHITECTURES[architecture]
  if (calls === undefined)
    throw new Error(`An agent can be confined on x64 and arm64, not ${architecture}; see --unconfined.`)
  const families = [FAMILY.inet, FAMILY.inet6, FAMILY.netlink, ...(unixSockets ? [FAMILY.unix] : [])]
  // A pair of stream sockets reaches only itself. A datagram socket can send to any path.
  const pairs = unixSockets
    ? [ALLOW]
    : [load(FIELD.second), mask(TYPE.mask), ...ifAny([TYPE.stream, TYPE.seqpacket], ALLOW), EPERM]
  const rules = [
    load(FIELD.call),
    ...ifAtLeast(X32_CALLS, ENOSYS),
    // `request_key` and `keyctl` follow `add_key`.
    ...ifAny([IO_URING_SETUP, calls.addKey, calls.addKey + 1, calls.addKey + 2], ENOSYS),
    ...ifEqual(calls.socket, load(FIELD.first), ...ifAny(families, ALLOW), EPERM),
    ...ifEqual(calls.socketpair, ...pairs),
    ...ifEqual(calls.ioctl, load(FIELD.second), ...ifAny([TIOCSTI, TIOCLINUX], EPERM), ALLOW),
    ALLOW,
  ]
  const program = [load(FIELD.architecture), ...ifEqual(calls.audit, ...rules), ENOSYS]
  return Buffer.concat(program.map(encode))
}

function encode([code, ifTrue, ifFalse, value]: Instruction): Buffer {
  const bytes = Buffer.from([code, 0, ifTrue, ifFalse, 0, 0, 0, 0])
  bytes.writeUInt32LE(value, 4)
  return bytes
}
