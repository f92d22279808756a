import { z } from 'zod'
import { problemSchema } from '../schemas.js'
import { nothing, type Route } from './route.js'

/** Makes an OpenAPI 3.1 document from the same schemas that check the requests. */
export function openApi(title: string, routes: readonly Route[]): object {
  const paths: Record<string, Record<string, object>> = {}
  for (const route of routes) {
    const path = route.path.replace(/:(\w+)/g, '{$1}')
    paths[path] = { ...paths[path], [route.method.toLowerCase()]: operation(route) }
  }
  return {
    openapi: '3.1.0',
    info: { title, version: '1' },
    security: [{ token: [] }],
    paths,
    components: {
      securitySchemes: { token: { type: 'http', scheme: 'bearer' } },
      schemas: { Refusal: jsonSchema(problemSchema) },
    },
  }
}

function operation({ method, path, summary, roles, teams, input = nothing, output, creates }: Route): object {
  const schema = jsonSchema(input)
  const inPath = [...path.matchAll(/:(\w+)/g)].map(([, name]) => ({
    name,
    in: 'path',
    required: true,
    schema: { type: 'string' },
  }))
  const inQuery = Object.entries(schema.properties ?? {}).map(([name, field]) => ({ name, in: 'query', schema: field }))
  const refusal = { 'application/problem+json': { schema: { $ref: '#/components/schemas/Refusal' } } }
  return {
    summary,
    description: roles && `Roles: ${['operator', ...roles].join(', ')}.`,
    'x-teams': teams,
    parameters: method === 'POST' ? inPath : [...inPath, ...inQuery],
    requestBody: method === 'POST' ? { content: { 'application/json': { schema } } } : undefined,
    responses: {
      [creates ? 201 : 200]: { description: 'Done', content: { 'application/json': { schema: jsonSchema(output) } } },
      default: { description: 'A refusal', content: refusal },
    },
  }
}

function jsonSchema(schema: z.ZodType): z.core.JSONSchema.JSONSchema {
  const { $schema: _dialect, ...rest } = z.toJSONSchema(schema, { io: 'input', unrepresentable: 'any' })
  return rest
}
