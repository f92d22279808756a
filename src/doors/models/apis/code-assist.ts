// Google's Code Assist API, which Gemini CLI calls with a Google login. It wraps Gemini's requests and replies.
import { asObject, type ModelApi } from './api.js'
import { GENERATE_CONTENT } from './gemini.js'

export const CODE_ASSIST: ModelApi = {
  name: 'code_assist',
  output: 'capped',

  readRequest(body, request) {
    GENERATE_CONTENT.readRequest(body.get('request') ?? body, request)
  },

  patch(body, request, changes) {
    return { request: GENERATE_CONTENT.patch(body.get('request') ?? body, request, changes) }
  },

  events: GENERATE_CONTENT.events,

  readReply(message, facts, request) {
    GENERATE_CONTENT.readReply(asObject(message.response) ?? message, facts, request)
  },

  passesOf: GENERATE_CONTENT.passesOf,
}
