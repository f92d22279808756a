import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { parse, parseAllDocuments } from 'yaml'
import { loadConfig } from '#metegate/config/load'
import { scratchDir } from '../support/gateway.js'

const read = (path) => readFileSync(new URL(`../../examples/${path}`, import.meta.url), 'utf8')
const byKind = (path) => Object.fromEntries(parseAllDocuments(read(path)).map((doc) => [doc.get('kind'), doc.toJS()]))

function load(text) {
  const dir = scratchDir()
  onTestFinished(() => rmSync(dir, { recursive: true }))
  writeFileSync(join(dir, 'metegate.yaml'), text)
  return loadConfig(join(dir, 'metegate.yaml'), { METEGATE_SECRET: 'x'.repeat(32), METEGATE_STORE: 'postgres://db/x' })
}

test('in Compose the config loads, and the agent shares one closed network with the gateway alone', () => {
  const { services, networks } = parse(read('docker/compose.yaml'))
  expect(new URL(load(read('docker/metegate.yaml')).store).hostname).toBe('postgres')
  const [network, ...others] = services.agent.networks
  expect(others).toEqual([])
  expect(networks[network].internal).toBe(true)
  expect(Object.keys(services).filter((name) => services[name].networks.includes(network))).toEqual([
    'gateway',
    'agent',
  ])
})

test("in Kubernetes the config loads, and the policy's one opening is the gateway port of the gateway's pods", () => {
  const { ConfigMap, StatefulSet } = byKind('kubernetes/gateway.yaml')
  const { NetworkPolicy } = byKind('kubernetes/agents.yaml')
  const { listen } = load(ConfigMap.data['metegate.yaml'])
  const gateways = {
    namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': StatefulSet.metadata.namespace } },
    podSelector: { matchLabels: StatefulSet.spec.template.metadata.labels },
  }
  expect(NetworkPolicy.metadata.namespace).toBe(byKind('kubernetes/job.yaml').Job.metadata.namespace)
  expect(NetworkPolicy.spec).toEqual({
    podSelector: {},
    policyTypes: ['Ingress', 'Egress'],
    egress: [{ to: [gateways], ports: [{ protocol: 'TCP', port: listen.gateway.port }] }],
  })
})
