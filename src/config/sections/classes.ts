import { z } from 'zod'
import { type Class, OPERATION_VARIABLES } from '../../grants/operation.js'
import { list, rule, scalar, section } from '../values.js'

/** Puts the requests that it matches in a class. No method means any. */
export interface RequestRule {
  method?: string
  path: string
  when?: string
}

export type RequestRules = Record<Class, RequestRule[]>

const request = scalar('a method and a path, such as "POST /v1/search"', (text): RequestRule | undefined => {
  const [, method, path] = /^(?:([A-Za-z-]+|\*)(?:\s+|$))?(\/[^?#]*)?$/.exec(text.trim()) ?? []
  if (method === undefined && path === undefined) return undefined
  return { method: method === '*' ? undefined : method?.toUpperCase(), path: path ?? '/' }
})

const conditionalRequest = section({ request, when: rule(OPERATION_VARIABLES).optional() }).transform(
  (written): RequestRule => ({ ...written.request, when: written.when }),
)
const requestRules = list(z.union([request, conditionalRequest])).default([])

/** The keys by which APIs, hosts and sites override the class of a method. */
export const classKeys = { read: requestRules, write: requestRules, irreversible: requestRules }
