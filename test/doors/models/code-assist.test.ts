import { expect, test } from 'vitest'
import { MODEL, useGateway } from './setup.js'

const scene = useGateway()
const REQUEST = { model: 'big', project: 'made-up', request: { contents: [{ parts: [{ text: 'Hello' }] }] } }

test("Code Assist's calls are capped and metered inside their wrapper, and its account routes are free", async () => {
  const grant = await scene.grant()
  const usageMetadata = { promptTokenCount: 100, candidatesTokenCount: 500 }
  const response = { candidates: [{ content: { parts: [{ text: 'Hi' }] }, finishReason: 'STOP' }], usageMetadata }
  scene.provider.script({ status: 200, body: { response } })
  await scene.call(grant, ['google/v1internal:loadCodeAssist', { metadata: {} }])
  await scene.call(grant, ['google/v1internal:generateContent', REQUEST])
  expect(scene.provider.calls.map(({ url }) => url)).toEqual([
    '/v1internal:loadCodeAssist',
    '/v1internal:generateContent',
  ])
  expect(scene.provider.calls[1].body.request.generationConfig.maxOutputTokens).toBe(MODEL.max_output)
  expect((await scene.think(grant)).used.usd).toBe('0.013')
})
