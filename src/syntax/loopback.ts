/** Whether the host of a URL is this machine, by its spelling alone. */
export function isLoopbackHost(hostname: string): boolean {
  return /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname)
}

/** Whether nobody on a network can read or change what is sent to a URL, because it is https or is this machine's. */
export function isSafeFromTampering(url: string): boolean {
  const { protocol, hostname } = new URL(url)
  return protocol === 'https:' || isLoopbackHost(hostname)
}
