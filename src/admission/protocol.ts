export const TOKEN_EXCHANGE = 'urn:ietf:params:oauth:grant-type:token-exchange'
export const DEVICE_CODE = 'urn:ietf:params:oauth:grant-type:device_code'
export const JWT_TYPE = 'urn:ietf:params:oauth:token-type:jwt'
/** Carries the token as `Authorization` would, and leaves that header to the origin. */

export const TOKEN_HEADER = 'metegate-authorization'
