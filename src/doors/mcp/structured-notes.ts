// Some hosts show their model a tool's `structuredContent` in place of its content, and so hide the gateway's note of
// what is left. For those hosts the note is put there too. Other clients may be programs, and get the value unchanged.
import type { Capabilities, McpClientInfo } from './protocol/capabilities.js'
import { fieldsOf, objectText, type RawJsonObject } from './protocol/raw-json.js'

const NOTE_MEMBER = 'metegate'
const KNOWN_HOSTS = /"name"\s*:\s*"(claude-code|codex|Visual Studio Code|Code - OSS)/
/** The experimental capability by which any other host asks for the note. */
const CAPABILITY = 'metegate/structured-notes'
/** At the top of a schema, each of these could forbid a member that the schema's `properties` has. */
const COMPOSITE_KEYWORDS = [
  ...['$ref', 'allOf', 'anyOf', 'oneOf', 'if', 'const', 'enum'],
  ...['propertyNames', 'maxProperties', 'patternProperties'],
]

export function wantsStructuredNotes({ info = '', capabilities }: McpClientInfo): boolean {
  return KNOWN_HOSTS.test(info) || capabilities.experimental?.[CAPABILITY] !== undefined
}

/** What a session's id must carry, since a session that is restored from its id has no client's name. */
export function structuredNotesCapability(client: McpClientInfo): Capabilities {
  return wantsStructuredNotes(client) ? { experimental: { [CAPABILITY]: {} } } : {}
}

/** A member of the same name that the server has sent is left as it is. */
export function addStructuredNote(result: RawJsonObject, text: string): void {
  const structured = result.get('structuredContent')
  if (!structured?.startsWith('{')) return
  const members = fieldsOf(structured)
  if (!members.has(NOTE_MEMBER))
    result.set('structuredContent', objectText(members.set(NOTE_MEMBER, JSON.stringify(text))))
}

/** Hosts check a result against its schema, so the schema must allow the note. One that cannot be made to is dropped. */
export function allowStructuredNote(tool: RawJsonObject): void {
  const schema = fieldsOf(tool.get('outputSchema'))
  if (schema.size === 0 || schema.get('type')?.includes('"object"') === false) return
  if (COMPOSITE_KEYWORDS.some((keyword) => schema.has(keyword))) return void tool.delete('outputSchema')
  const properties = fieldsOf(schema.get('properties'))
  if (!properties.has(NOTE_MEMBER)) properties.set(NOTE_MEMBER, '{"type":"string"}')
  tool.set('outputSchema', objectText(schema.set('properties', objectText(properties))))
}
