// Tells from a legacy server's answer whether it has forgotten the session, as it does when it restarts.
import { fieldsOf, stringOf } from '../../protocol/raw-json.js'

/** The words that servers use for a session that they do not know. */
const LOST_SESSION_TEXT = new RegExp(
  [
    '(session|transport).{0,80}(not found|not exist|unknown|invalid|expired|terminated|ended|closed|missing|required)',
    '(no|unknown|invalid|expired|missing|bad|stale|not find).{0,20}(session|transport)',
    'not (yet )?initiali[sz]ed|uninitiali[sz]ed',
  ].join('|'),
  'i',
)
/** The SDKs' example servers answer 400 with these words, and many servers copy them. */
const SDK_EXAMPLE_TEXT = /session[ -]id|server not initialized/i
/** A tool's own code can raise an invalid-params or internal error, so one of these may come from a call that ran. */
const HANDLER_ERROR_CODE = /"code"\s*:\s*-3260[23]/
/** An error that only says that a session is unknown is far shorter than this. */
export const MAX_ERROR_LENGTH = 2000

/** What a server answered in place of a result. */
export interface ErrorAnswer {
  status: number
  /** The start of the error, whether it is JSON or plain text. */
  errorText: string
}

/**
 * `perhaps` means that the call itself may have failed. The session is then lost only if a harmless request on it gets
 * the same answer.
 */
export function isSessionLost({ status, errorText }: ErrorAnswer): 'yes' | 'perhaps' | 'no' {
  const isSure = status === 404 || (status === 400 && SDK_EXAMPLE_TEXT.test(errorText))
  if (isSure && !HANDLER_ERROR_CODE.test(errorText)) return 'yes'
  return [400, 404, 410].includes(status) || LOST_SESSION_TEXT.test(errorText) ? 'perhaps' : 'no'
}

/** Whether a message in a successful response is an error that may be about the session. */
export function mayReportLostSession(message: string): boolean {
  if (message.length > MAX_ERROR_LENGTH || !message.includes('"error"')) return false
  return LOST_SESSION_TEXT.test(errorMessageIn(message) ?? '')
}

export function isSameAnswer(one: ErrorAnswer, other: ErrorAnswer): boolean {
  const isError = one.status >= 400 || one.errorText !== ''
  return isError && one.status === other.status && errorMessageIn(one.errorText) === errorMessageIn(other.errorText)
}

function errorMessageIn(body: string): string | undefined {
  try {
    const error = fieldsOf(body).get('error')
    return stringOf(error) ?? stringOf(fieldsOf(error).get('message'))
  } catch (error) {
    if (error instanceof SyntaxError) return undefined
    throw error
  }
}
