import { expect, test } from 'vitest'
import { userFromClaims } from '#metegate/auth/claims'
import { Team } from '#metegate/auth/team'
import { asVoter } from '#metegate/auth/users'
import { oidc } from '#metegate/config/sections/oidc'
import { isSamePerson } from '#metegate/grants/attestation/approval'
import { accepted } from '../support/narrow.js'

const written = { issuer: 'https://id.example.com', client_id: 'metegate', roles: [{ when: true, role: 'approver' }] }
const userOf = (claims, more?) => userFromClaims(oidc.parse({ ...written, ...more }), { sub: '7', ...claims })

test.each([
  [{ email: 'ana@example.com' }, 'ana@example.com'],
  [{ email: "o'neil@example.com", email_verified: true }, "o'neil@example.com"],
  [{ email: 'boss@example.com', email_verified: false }, 'oidc:7'],
  [{ email: 'boss@example.com', email_verified: 'false' }, 'oidc:7'],
  [{ email: 'Operator' }, 'oidc:7'],
  [{ email: 'g_0123' }, 'oidc:7'],
  [{}, 'oidc:7'],
])('a person with the claims %j is named %s', (claims, name) => {
  expect(accepted(userOf(claims)).name).toBe(name)
})

test('an address that is not verified, or a claim that is missing, passes no rule', () => {
  const roles = [
    { when: "claims.email == 'boss@example.com'", role: 'operator' },
    { when: "!('guests' in claims.groups)", role: 'auditor' },
  ]
  expect(userOf({ email: 'boss@example.com', email_verified: false }, { roles })).toMatchObject({ code: 'forbidden' })
})

test('a role for the whole gateway does not widen another role that is limited', () => {
  const roles = [
    { when: true, role: 'auditor' },
    { when: true, role: 'issuer', profiles: 'red-*' },
  ]
  const user = accepted(userOf({}, { roles }))
  const reach = (team) => ['red-job', 'zeta-job', undefined].map((profile) => team.has(profile))
  expect(reach(new Team(user, ['auditor']))).toEqual([true, true, true])
  expect(reach(new Team(user, ['issuer']))).toEqual([true, false, false])
  expect(reach(new Team(user, ['approver']))).toEqual([false, false, false])
})

test('two people at the provider stay two, even if each could be the same user with a token', () => {
  const [one, other] = ['a', 'b'].map((sub) => asVoter(accepted(userOf({ sub, email: `ana@${sub}.example.com` }))))
  const withToken = { name: 'Ana' }
  expect([isSamePerson(one, other), isSamePerson(one, withToken), isSamePerson(withToken, other)]).toEqual([
    false,
    true,
    true,
  ])
})

test('a person whose address is not verified is still the user who is named after it', () => {
  const person = asVoter(accepted(userOf({ email: 'ana@example.com', email_verified: false })))
  expect(isSamePerson(person, { name: 'ana@example.com' })).toBe(true)
})

test.each([
  [{ issuer: 'http://id.example.com' }, /use https/],
  [{ issuer: 'id.example.com' }, /https URL/],
  [{ roles: [{ role: 'operator' }] }, /when/],
  [{ roles: [{ when: true, role: 'issuer', profiles: [] }] }, /at least one pattern/],
])('the settings %j are refused', (flaw, message) => {
  expect(oidc.safeParse({ ...written, ...flaw }).error?.message).toMatch(message)
})
