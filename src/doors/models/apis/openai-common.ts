// What OpenAI's APIs, and the servers that imitate them, have in common.
import type { JsonNode, JsonPatch } from '../request/json-outline.js'
import { type ModelRequest, typeOf } from '../request/model-request.js'
import {
  asCount,
  asObject,
  type ModelPass,
  type ReplyObject,
  type RequestChanges,
  splitTotal,
  type TokenCounts,
} from './api.js'

/** The parts of a message whose input is all in their bytes. */
const TEXT_PART = /^((input_|output_|summary_|reasoning_)?text|refusal|thinking|encrypted_content)$/

/** Reads the service tier, and the fields by which OpenRouter runs other models or adds paid services. */
export function readRouting(body: JsonNode, request: ModelRequest): void {
  const tier = body.get('service_tier')?.string()
  request.tier = tier === 'auto' ? undefined : tier
  request.readCacheControl(body)
  for (const model of body.itemsAt('models')) request.otherModels.push({ model: model.string(), isFallback: true })
  for (const field of ['plugins', 'preset']) if (body.itemsAt(field).length > 0) request.features.set(field, field)
  if (body.itemsAt('modalities').some((modality) => modality.string() === 'audio')) request.mayBill('audio_output')
}

/** Without a tier in the request, a setting of the project decides, and could choose a dearer one. */
export function routingPatch(body: JsonNode, request: ModelRequest, changes: RequestChanges): JsonPatch {
  const service_tier = changes.pinsTier && request.tier === undefined ? 'default' : undefined
  if (changes.maxPrice === undefined) return { service_tier }
  const asked = body.get('provider')?.get('max_price')
  const lesser = (side: 'prompt' | 'completion', ours: number): number => {
    const theirs = Number(asked?.get(side)?.source.replaceAll('"', ''))
    return theirs >= 0 && theirs < ours ? theirs : ours
  }
  const { prompt, completion } = changes.maxPrice
  const max_price = { prompt: lesser('prompt', prompt), completion: lesser('completion', completion) }
  return { service_tier, provider: { max_price } }
}

/** Reads the parts of a message, in the spelling of Chat Completions or of Responses. */
export function readParts(parts: readonly JsonNode[], request: ModelRequest): void {
  for (const part of parts) {
    if (!part.isObject) continue
    request.readCacheControl(part)
    const type = typeOf(part)
    if (TEXT_PART.test(type)) continue
    const image = part.get('image_url')
    if (/^(image_url|input_image|computer_screenshot)$/.test(type))
      request.addImageUrl(image?.get('url') ?? image, type)
    else {
      // A file or a video may have sound.
      request.mayBill('audio_input')
      const data = part.get('input_audio')?.get('data') ?? (part.get('file') ?? part).get('file_data')
      request.addUnknownInput(type || 'content', data)
      if (part.get('file_url') !== undefined) request.addUncountableInput(type)
    }
  }
}

/** A count of tokens as a usage reports it, and the details of the kinds that it includes. */
type ReportedTokens = [count: unknown, details: unknown]

export function passesIn(
  usage: ReplyObject,
  [reportedInput, inputDetails]: ReportedTokens,
  [reportedOutput, outputDetails]: ReportedTokens,
): ModelPass[] | undefined {
  const input = asCount(reportedInput)
  const output = asCount(reportedOutput)
  if (input === undefined || output === undefined) return undefined
  const inputs = asObject(inputDetails)
  const outputs = asObject(outputDetails)
  // xAI leaves reasoning out of the output, and has it only in the total.
  const allOutput = Math.max(output, (asCount(usage.total_tokens) ?? 0) - input)
  const tokens: TokenCounts = Object.assign(
    splitTotal(
      input,
      [
        ['audio_input', inputs?.audio_tokens],
        ['cache_write', inputs?.cache_write_tokens],
        ['cache_read', inputs?.cached_tokens ?? usage.prompt_cache_hit_tokens],
      ],
      'input',
    ),
    splitTotal(
      allOutput,
      [
        ['audio_output', outputs?.audio_tokens],
        ['image_output', outputs?.image_tokens],
        ['reasoning', outputs?.reasoning_tokens],
      ],
      'output',
    ),
  )
  return [{ tokens }]
}
