// The names that both sides of the admission protocol (docs/admission.md) use.

/** The OAuth grant type of RFC 8693, which exchanges a workload's identity for a contract's token. */
export const TOKEN_EXCHANGE = 'urn:ietf:params:oauth:grant-type:token-exchange'
/** The OAuth grant type of RFC 8628, which polls for terms that wait for a person. */
export const DEVICE_CODE = 'urn:ietf:params:oauth:grant-type:device_code'
/** The OAuth grant type of RFC 7523, which is another way to present a workload's identity. */
export const JWT_BEARER = 'urn:ietf:params:oauth:grant-type:jwt-bearer'
/** The type of the token that an exchange issues (RFC 8693 §3). */
export const ACCESS_TOKEN_TYPE = 'urn:ietf:params:oauth:token-type:access_token'
/** The `subject_token_type` of a workload's identity (RFC 8693 §3). */
export const JWT_TYPE = 'urn:ietf:params:oauth:token-type:jwt'
/** This header carries a contract's token as `Authorization` would, which leaves that header free for the origin. */
export const TOKEN_HEADER = 'metegate-authorization'
